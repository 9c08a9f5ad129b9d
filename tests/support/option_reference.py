"""Prints docs/options.md from the commands' own help."""

import click

from yolo_rocm.cli.commands import main


def sections(command, parent=None, name="yolo-rocm"):
    context = click.Context(
        command, parent, name, terminal_width=100, help_option_names=["-h", "--help"]
    )
    if not isinstance(command, click.Group):
        yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
        return
    for child_name in command.list_commands(context):
        yield from sections(command.get_command(context, child_name), context, child_name)


def option_reference():
    return "\n".join(["# Options\n\nMade from `--help` by `make docs`.\n", *sections(main)])


if __name__ == "__main__":
    print(option_reference(), end="")
