"""The `yolo-rocm` group, and the list of its commands."""

from importlib import import_module

import click

from yolo_rocm import __version__
from yolo_rocm.cli.hints import without_a_command
from yolo_rocm.cli.terminal import Group, shown_arguments
from yolo_rocm.system.signals import exit_as_interrupted, on_first_interrupt

_COMMANDS = {
    "detect": ("detect.detect", "Find, count or hide objects in photos, videos and cameras."),
    "watch": ("watch.watch", "Watch cameras day and night, and report their events."),
    "serve": ("serve.serve", "Be a detector for Frigate and for HTTP clients."),
    "models": ("models.models", "List, download, inspect and remove models."),
    "eval": ("eval.evaluate", "Score a model on labelled images, or compare several."),
    "import-labels": ("import_labels.import_labels", "Bring corrected labels into a data set."),
    "doctor": ("doctor.doctor", "Check the GPU and its software, and say how to fix them."),
    "benchmark": ("benchmark.benchmark", "Measure speed, and find the fastest settings."),
    "verify": ("verify.verify", "Check that a device gives the same results as the CPU."),
    "compile": ("compile.compile_model", "Compile or tune a model for this GPU."),
}


class _LazyGroup(Group):
    """Imports only the command that runs, as the others would slow a single photo down."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def summaries(self, ctx: click.Context) -> dict[str, str]:
        return {name: summary for name, (_, summary) in _COMMANDS.items()}

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, function = _COMMANDS[cmd_name][0].split(".")
        with on_first_interrupt(exit_as_interrupted):
            command: click.Command = getattr(import_module(f"{__package__}.{module}"), function)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = [word for word in args if word != "--debug"]
        known = [*_COMMANDS, *ctx.help_option_names, "--version", "--"]
        if words and words[0] not in known and not ctx.resilient_parsing:
            ctx.fail(without_a_command(shown_arguments(words), _COMMANDS).rstrip())
        return super().parse_args(ctx, args)


@click.group(
    "yolo-rocm",
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    examples={
        "List what is in a photo, and draw it in output.jpg.": "detect photo.jpg",
        "See the common options of a command.": "detect -h",
        "Find out whether the GPU can be used.": "doctor",
    },
)
@click.version_option(__version__, prog_name="yolo-rocm")
def main() -> None:
    """YOLO object detection on AMD GPUs, and on the CPU anywhere else.

    docs/options.md describes shell completion, the environment variables and the exit statuses.
    """
