"""The `yolo-rocm` group, and the list of its commands."""

from importlib import import_module

import click

from yolo_rocm import __version__
from yolo_rocm.cli.terminal import Group
from yolo_rocm.system.signals import exit_as_interrupted, on_first_interrupt

_COMMANDS = {
    "detect": ("detect", "detect"),
    "benchmark": ("benchmark", "benchmark"),
    "compile": ("compile", "compile_model"),
    "models": ("models", "models"),
    "verify": ("verify", "verify"),
    "eval": ("eval", "evaluate"),
    "import-labels": ("import_labels", "import_labels"),
    "doctor": ("doctor", "doctor"),
    "serve": ("serve", "serve"),
    "watch": ("watch", "watch"),
}


class _LazyGroup(Group):
    """Imports only the command that runs, as the others would slow a single photo down."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, function = _COMMANDS[cmd_name]
        with on_first_interrupt(exit_as_interrupted):
            command: click.Command = getattr(import_module(f"{__package__}.{module}"), function)
        return command


@click.group(
    "yolo-rocm",
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="yolo-rocm")
def main() -> None:
    """YOLO object detection on AMD GPUs through MIGraphX, and on the CPU anywhere else."""
