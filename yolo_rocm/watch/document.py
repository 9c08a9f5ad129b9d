"""Reads YAML into pydantic models, and reports each mistake with its line.

Values are text until a model asks for a type, so a camera called `no` or `1.10`, and the password
`007`, keep their spelling.
"""

import difflib
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from yolo_rocm.errors import SettingError, YoloRocmError, reason
from yolo_rocm.system.text import decode_text

MAX_BYTES = 1_000_000
_MAPPING_HINT = 'Write indented lines like "NAME: ...", with a space after the colon and no dash.'
_NOT_A_CONFIG = 'Give a YAML file. For a video, it can be "cameras: {clip: {url: clip.mp4}}".'
_MAX_VALUES = 200_000
"""Aliases of aliases multiply."""
_VARIABLE = re.compile(r"\$\$\{|\$\{([^}]*)(\}?)")
_QUOTE_IT = 'Put a value in quotes if it starts with a symbol, or holds ": " or " #".'

Section = TypeVar("Section", bound=BaseModel)


@dataclass(eq=False)
class Place:
    """A value, and where it stands in the file."""

    file: Path
    line: int
    key: str
    section: str = ""
    """The key that it stands under."""
    written: str = field(default="", repr=False)
    """As typed, before variables are filled in. Only this may be shown."""
    value: Any = field(default="", repr=False)
    children: dict[str | int, "Place"] = field(default_factory=dict, repr=False)

    def at(self, *keys: str | int) -> "Place":
        """A key that is absent is passed over, as a model may have made one value into a list."""
        place = self
        for key in keys:
            place = place.children.get(key, place)
        return place

    def error(
        self, message: str, hint: str, kind: type[YoloRocmError] = SettingError
    ) -> YoloRocmError:
        if "${" in self.written:
            message = message.replace(self.value, self.written)
        return kind(f"{self.file}:{self.line}: {message}", hint)

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        try:
            yield
        except YoloRocmError as error:
            raise self.at(error.setting).error(error.message, error.hint, type(error)) from None

    def validated(self, model: type[Section]) -> Section:
        try:
            return model.model_validate(self.value, context=self.file.parent)
        except ValidationError as error:  # Its own text quotes values, which may be secret.
            raise _explained(self, error.errors()[0]) from None


def parse_document(path: Path, text: str) -> Place:
    try:
        if (node := yaml.compose(text, yaml.BaseLoader)) is None:
            raise SettingError(f"{path}:1: The file is empty.", "docs/watch.md has an example.")
        place = Place(path, node.start_mark.line + 1, path.name)
        return _filled(place, node, (), iter(range(1, _MAX_VALUES)))
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None  # PyYAML's text may hold a secret.
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise SettingError(f"{path}:{line}: This is not text.", "Save it as UTF-8.") from None
    except RecursionError:
        raise SettingError(f"{path}:1: It is nested too deeply.", "See docs/watch.md.") from None


def unknown_key(key: str, known: Collection[str]) -> SettingError:
    name = re.split(r"[:=\s]", key)[0]  # The rest could be a password.
    hint = f"Check its indentation. The keys here are: {', '.join(known)}."
    if name != key and name in known:
        hint = "Put a colon and a space after the key."
    elif close := difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.7):
        hint = f'Did you mean "{close[0]}"?'
    return SettingError(f'There is no setting "{name}" here.', hint, setting=key)


def _filled(
    place: Place, node: yaml.Node, above: tuple[yaml.Node, ...], budget: Iterator[int]
) -> Place:
    def child(key: str, start: yaml.Node, value: yaml.Node) -> Place:
        if value in (*above, node):
            raise place.error(f'"{place.key}" includes itself.', "Remove the alias.")
        own = Place(place.file, start.start_mark.line + 1, key, place.key)
        return _filled(own, value, (*above, node), budget)

    if not next(budget, 0):
        raise place.error(f"There are over {_MAX_VALUES:,} values.", "Use fewer aliases.")
    if not node.tag.startswith("tag:yaml.org,2002:"):
        hint = "Put it in quotes. For a secret, write ${NAME} and set that variable."
        raise place.error(f'The value of "{place.key}" starts with "!".', hint)
    if isinstance(node, yaml.ScalarNode):
        text = "" if not node.style and node.value in ("~", "null") else node.value
        is_url = place.key in ("url", "webhooks") and place.section != "headers"
        place.value, place.written = _with_variables(place, text, is_url), text
    elif isinstance(node, yaml.SequenceNode):
        place.children = {n: child(place.key, item, item) for n, item in enumerate(node.value)}
        place.value = [one.value for one in place.children.values()]
    else:
        place.children = _merged(child(key.value, key, value) for key, value in node.value)
        place.value = {key: one.value for key, one in place.children.items()}
    return place


def _merged(entries: Iterable[Place]) -> dict[str | int, Place]:
    merged: dict[str | int, Place] = {}
    for entry in entries:
        if not isinstance(entry.key, str):
            raise entry.error("A key must be plain text.", _QUOTE_IT)
        if (first := merged.setdefault(entry.key, entry)) is not entry:
            hint = "Remove or rename one."
            raise entry.error(f'"{entry.key}" is already on line {first.line}.', hint)
    if shared := merged.pop("<<", None):
        for other in shared.children.values() if isinstance(shared.value, list) else [shared]:
            if other.value and not isinstance(other.value, dict):
                raise other.error('"<<" takes keys and values.', 'Give it like "<<: *NAME".')
            merged = other.children | merged
    return merged


def _with_variables(place: Place, text: str, is_url: bool) -> str:
    """With each ${NAME} replaced. In a URL's login or query, its value is escaped."""

    def substitute(match: re.Match[str]) -> str:
        if match[0] == "$${":
            return "${"
        if not (match[2] and match[1].isidentifier()):
            raise place.error(
                f'"{place.key}" has a "${{" that starts no variable.',
                'Write ${NAME}, or "$${" for the characters themselves.',
            )
        if not (value := os.environ.get(match[1])):
            raise place.error(
                f"The variable {match[1]} is {'not set' if value is None else 'empty'}.",
                f"Set it in the environment: export {match[1]}=...",
            )
        before, after = text[: match.start()], text[match.end() :]
        is_in_login = "://" in before and "@" in after
        is_escaped = is_url and (is_in_login or "?" in before)
        if not is_escaped and re.search("[\udc80-\udcff]", value):
            raise place.error(f"The variable {match[1]} is not UTF-8.", "Set it in UTF-8.")
        return quote(value, safe=":", errors="surrogateescape") if is_escaped else value

    return _VARIABLE.sub(substitute, text)


def _explained(document: Place, problem: ErrorDetails) -> YoloRocmError:
    place, kind, given = document.at(*problem["loc"]), problem["type"], problem["input"]
    subject = f'"{place.key}"'
    if isinstance(error := problem.get("ctx", {}).get("error"), YoloRocmError):
        return place.at(error.setting).error(error.message, error.hint)
    if kind == "missing":
        key = problem["loc"][-1]
        return place.error(f'{subject} has no "{key}".', f'Add "{key}: ...".')
    if kind in ("dict_type", "model_type"):
        return place.error(f"{subject} must hold keys and values.", _MAPPING_HINT)
    if not isinstance(given, str):
        return place.error(f"{subject} takes one value.", _QUOTE_IT)
    if not given.strip():
        return place.error(f"{subject} has no value.", f"Give one. {_QUOTE_IT}")
    hint = "Give true or false." if kind == "bool_parsing" else problem["msg"].rstrip(".") + "."
    return place.error(f'{subject} cannot be "{place.written[:40]}".', hint)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SettingError(f'Cannot read "{path}": {reason(error)}.', "Check the path.") from error
    if len(data) > MAX_BYTES:
        raise SettingError(f'"{path}" is larger than 1 MB.', _NOT_A_CONFIG)
    return data


def text_of(path: Path, data: bytes) -> str:
    try:  # Text that is copied from a web page is often indented with no-break spaces.
        return decode_text(data).replace("\xa0", " ")
    except ValueError as error:
        hint = _NOT_A_CONFIG if b"\0" in data else ""
        raise SettingError(f'Cannot read "{path}": {reason(error)}.', hint) from None


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> SettingError:
    mark, context = error.problem_mark, error.context or ""
    if error.context_mark and re.search("flow|quoted|simple key", context):
        mark = error.context_mark  # Where the bracket, quote or key was opened.
    line = mark.line if mark else 0
    problem = re.sub(r" '\w[^']+'", "", error.problem or "")  # An alias could be a password.
    hint = f"Check the indentation, colons and brackets. {_QUOTE_IT}"
    shown = "".join(text.split("\n")[line : line + 1])
    if shown.startswith("```"):
        hint = "Remove the ``` lines, which belong to Markdown."
    elif "\t" in shown:
        hint = "Replace its tabs with spaces."
    elif "flow" in context and re.search(r"\$\{|\?|://", text):
        hint = 'Close each bracket, and inside brackets put each URL and "${NAME}" in quotes.'
    detail = f"{context}, {problem}" if context else problem
    return SettingError(f"{path}:{line + 1}: This is not valid YAML: {detail}.", hint)
