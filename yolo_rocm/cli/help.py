"""Lays out the help: one screen for -h, and every option by job for --help."""

import inspect
import textwrap
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any

import click

_IS_BRIEF = "yolo_rocm.brief"
_BRIEF_EXAMPLES = 5
_WIDEST_TERM = 24


class Section(StrEnum):
    """The headings of --help, in their order."""

    OWN = "Options"
    MODEL = "Model"
    FINDING = "What to find"
    RESULTS = "Results"
    DRAWING = "Drawings and crops"
    COUNTING = "Tracking and counting"
    HIDING = "Hiding people and things"
    SORTING = "Sorting and data sets"
    THEN = "Second models"
    FRIGATE = "Frigate's ZeroMQ detector"
    LIMITS = "Limits on requests"
    DEVICE = "Device and speed"
    READING = "Reading the input"
    LARGE_JOBS = "Large jobs"
    UNUSUAL_MODELS = "Models that are not recognised correctly"
    GENERAL = "General"


class Option(click.Option):
    """The first sentence of its help must stand alone, as -h and completion show no more."""

    def __init__(self, *arguments: Any, section: Section = Section.OWN, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.section = section


class WithHelp(click.Command):
    """`examples` maps a purpose to the words after `yolo-rocm`. -h shows the `common` flags."""

    def __init__(
        self,
        *arguments: Any,
        examples: Mapping[str, str] | None = None,
        common: Sequence[str] = (),
        **settings: Any,
    ) -> None:
        super().__init__(*arguments, **settings)
        self.examples, self.common = examples or {}, common

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_IS_BRIEF] = "--help" not in args
        return super().parse_args(ctx, args)

    def get_help_option(self, ctx: click.Context) -> click.Option | None:
        if option := super().get_help_option(ctx):
            option.help = "Show the help. -h is one screen, and --help is all of it."
        return option

    def summaries(self, ctx: click.Context) -> dict[str, str]:
        """A line for each command of a group."""
        return {}

    def sections(self, ctx: click.Context) -> dict[Section, list[click.Option]]:
        """In each, the common options come first."""
        sections: dict[Section, list[click.Option]] = {section: [] for section in Section}
        options = [one for one in self.get_params(ctx) if isinstance(one, click.Option)]
        for option in sorted(options, key=lambda one: one.opts[0] not in self.common):
            sections[getattr(option, "section", Section.GENERAL)].append(option)
        return {section: options for section, options in sections.items() if options}

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_usage(ctx, formatter)
        if ctx.meta.get(_IS_BRIEF):
            self._format_brief(ctx, formatter)
        else:
            self._format_whole(ctx, formatter)

    def _format_brief(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_text(inspect.cleandoc(self.help or "").partition("\n\n")[0])
        _write_table(formatter, "Commands", self.summaries(ctx))
        examples = list(self.examples.values())[:_BRIEF_EXAMPLES]
        _write_lines(formatter, "Examples", [f"yolo-rocm {words}" for words in examples])
        options = {one.opts[0]: one for group in self.sections(ctx).values() for one in group}
        common = [options[flag] for flag in self.common]
        rows = {_term(one, ctx): first_sentence(one.help or "") for one in common}
        _write_table(formatter, "Common options", rows)
        formatter.write_paragraph()
        whole = f"{ctx.command_path} COMMAND" if self.summaries(ctx) else ctx.command_path
        formatter.write_text(f"For every option, run: {whole} --help")

    def _format_whole(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_help_text(ctx, formatter)
        _write_table(formatter, "Commands", self.summaries(ctx))
        examples = [(f"# {why}", f"yolo-rocm {words}") for why, words in self.examples.items()]
        _write_lines(formatter, "Examples", [line for pair in examples for line in pair])
        for section, options in self.sections(ctx).items():
            rows = {_term(one, ctx): _description(one, ctx) for one in options}
            _write_table(formatter, section, rows)


def first_sentence(text: str) -> str:
    sentence, stop, _ = " ".join(text.split()).partition(". ")
    return sentence + stop.strip()


def _term(option: click.Option, ctx: click.Context) -> str:
    flags = ", ".join(sorted(option.opts, key=len))
    return flags if option.is_flag else f"{flags} {option.make_metavar(ctx)}"


def _description(option: click.Option, ctx: click.Context) -> str:
    extra, sentences = option.get_help_extra(ctx), [option.help or ""]
    sentences += [f"Default: {extra['default']}."] if "default" in extra else []
    sentences += [f"Variable: {name}." for name in extra.get("envvars", ())]
    return " ".join(sentences)


def _write_table(formatter: click.HelpFormatter, title: str, rows: Mapping[str, str]) -> None:
    """click's own table breaks a flag's name at its hyphens."""
    width = max((len(term) for term in rows if len(term) <= _WIDEST_TERM), default=0) + 2
    lines = []
    for term, text in rows.items():
        room = formatter.width - formatter.indent_increment - width
        first, *rest = textwrap.wrap(text, room, break_on_hyphens=False, break_long_words=False)
        if len(term) <= _WIDEST_TERM:
            lines.append(term.ljust(width) + first)
        else:
            lines += [term, " " * width + first]
        lines += [" " * width + line for line in rest]
    _write_lines(formatter, title, lines)


def _write_lines(formatter: click.HelpFormatter, title: str, lines: Sequence[str]) -> None:
    if lines:
        with formatter.section(title):
            formatter.write("".join(f"{' ' * formatter.current_indent}{line}\n" for line in lines))
