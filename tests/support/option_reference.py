"""Prints docs/options.md, with the lists in its template filled in from the commands."""

from collections import defaultdict
from pathlib import Path

import click

from yolo_rocm.cli.commands import main
from yolo_rocm.cli.help import Section

TEMPLATE = Path(__file__).with_name("options_template.md")


def contexts(command=main, parent=None, name="yolo-rocm"):
    """Of every group and command."""
    context = click.Context(command, parent, name, **command.context_settings)
    yield context
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from contexts(command.get_command(context, child), context, child)


def _quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def _flag_rows():
    """A flag of a group stands once, beside the others that the same commands take."""
    own, takers = defaultdict(list), defaultdict(list)
    for context in contexts():
        name = context.command_path.removeprefix("yolo-rocm ")
        for section, options in context.command.sections(context).items():
            for flag in (one.opts[0] for one in options if one.expose_value):
                if section is Section.OWN:
                    own[name].append(flag)
                else:
                    takers[section, flag].append(name)
    for section in Section:
        rows = defaultdict(list)
        for (its_section, flag), names in takers.items():
            if its_section is section:
                rows[", ".join(names)].append(flag)
        yield from (f"| {section} | {_quoted(flags)} | {names} |" for names, flags in rows.items())
    yield from (f"| Its own options | {_quoted(flags)} | {name} |" for name, flags in own.items())


def option_reference():
    summaries = main.summaries(next(contexts()))
    twins = {one.opts[0] for each in contexts() for one in each.command.params if one.envvar}
    return TEMPLATE.read_text().format(
        commands="\n".join(f"| `{name}` | {text} |" for name, text in summaries.items()),
        twins=_quoted(sorted(twins)),
        flags="\n".join(_flag_rows()),
    )


if __name__ == "__main__":
    print(option_reference(), end="")
