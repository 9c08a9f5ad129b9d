"""Reads YAML so that each value knows its line, and is text until a type is asked for.

So a camera called `no` or `1.10`, and the password `007`, keep their spelling.
"""

import difflib
import math
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from urllib.parse import quote

import yaml

from yolo_rocm.errors import SettingError, YoloRocmError, reason
from yolo_rocm.storage import UNICODE_ENCODINGS, text_encoding

MAX_BYTES = 1_000_000
_VARIABLE = re.compile(r"\$\$\{|\$\{([^}]*)(\}?)")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_QUOTE_IT = 'Put a value in quotes if it starts with a symbol, or holds ": " or " #".'


@dataclass(frozen=True)
class Value:
    file: Path
    line: int
    key: str
    node: yaml.Node

    def error(self, message: str, hint: str) -> SettingError:
        return SettingError(f"{self.file}:{self.line}: {message}", hint)

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Prefixes an error in the block with this value's line, and hides variables' values."""
        try:
            yield
        except YoloRocmError as error:
            message = error.message
            if self.is_text and "${" in self.node.value:
                message = message.replace(self.text(), self.node.value)
            raise type(error)(f"{self.file}:{self.line}: {message}", error.hint) from None

    @property
    def is_text(self) -> bool:
        return isinstance(self.node, yaml.ScalarNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_empty(self) -> bool:
        node = self.node
        is_plain = isinstance(node, yaml.ScalarNode) and not node.style
        return is_plain and node.value in ("", "~", "null")

    @property
    def is_off(self) -> bool:
        return self.is_text and _BOOLEANS.get(self.node.value.lower()) is False

    def text(self, is_url: bool = False) -> str:
        """With each ${NAME} replaced. In a URL's login or query, its value is escaped."""
        if not self.is_text:
            raise self.error(f'"{self.key}" takes one value.', _QUOTE_IT)
        if self.is_empty or not self.node.value.strip():
            raise self.error(f'"{self.key}" has no value.', f"Give one. {_QUOTE_IT}")

        def substitute(match: re.Match[str]) -> str:
            if match[0] == "$${":
                return "${"
            if not (match[2] and match[1].isidentifier()):
                raise self.error(
                    f'"{self.key}" has a "${{" that starts no variable.',
                    'Write ${NAME}, or "$${" for the characters themselves.',
                )
            if not (value := os.environ.get(match[1])):
                raise self.error(
                    f"The variable {match[1]} is {'not set' if value is None else 'empty'}.",
                    f"Set it in the environment: export {match[1]}=...",
                )
            before, after = match.string[: match.start()], match.string[match.end() :]
            is_in_login = "://" in before and "@" in after
            is_escaped = is_url and (is_in_login or "?" in before)
            return quote(value, safe=":", errors="surrogateescape") if is_escaped else value

        return _VARIABLE.sub(substitute, self.node.value)

    def number(self, low: float, high: float) -> float:
        text, number = self.text(), math.nan
        with suppress(ValueError):
            number = float(text)
        if not low <= number <= high:
            raise self._wrong(f"Give a number from {low:,.10g} to {high:,.10g}.")
        return number

    def integer(self, low: int, high: int) -> int:
        if (number := self.number(low, high)) % 1:
            raise self._wrong("Give a whole number.")
        return int(number)

    def boolean(self) -> bool:
        if (answer := _BOOLEANS.get(self.text().lower())) is None:
            raise self._wrong("Give true or false.")
        return answer

    def choice(self, choices: Collection[str]) -> str:
        if (text := self.text()) not in choices:
            raise self._wrong(f"Use {', '.join(choices)}.")
        return text

    def path(self) -> Path:
        """A relative one starts at the file's folder."""
        return self.file.parent / os.path.expanduser(self.text())  # noqa: PTH111

    def items(self) -> list[Self]:
        """A list's items. Any other value counts as a list of one, unless it is empty."""
        if not self.is_list:
            return [] if self.is_empty else [self]
        return [self._child(self.key, node, node) for node in self.node.value]

    def entries(self, known: Collection[str] = (), needed: Collection[str] = ()) -> dict[str, Self]:
        """A mapping's values by key. With no `known` keys, any key is allowed."""
        if not (self.is_mapping or self.is_empty):
            example = f"{next(iter(known), 'NAME')}: ..."
            raise self.error(
                f'"{self.key}" must hold keys and values.',
                f'Write indented lines like "{example}", with a space after the colon and no dash.',
            )
        entries: dict[str, Self] = {}
        for key, node in self.node.value if self.is_mapping else ():
            entry = self._child(key.value, key, node)
            if not isinstance(key, yaml.ScalarNode):
                raise entry.error("A key must be plain text.", _QUOTE_IT)
            if first := entries.get(entry.key):
                raise entry.error(
                    f'"{entry.key}" is already on line {first.line}.', "Remove or rename one."
                )
            if known and entry.key not in (*known, "<<"):
                raise self._unknown(entry, known)
            entries[entry.key] = entry
        if merged := entries.pop("<<", None):
            for other in merged.items():
                start, end = other.node.start_mark.index, other.node.end_mark.index
                if start <= self.node.start_mark.index < end:
                    raise merged.error(f'"{self.key}" includes itself.', 'Remove the "<<".')
                entries = other.entries(known) | entries
        if missing := [key for key in needed if key not in entries]:
            raise self.error(f'"{self.key}" has no "{missing[0]}".', f'Add "{missing[0]}: ...".')
        return entries

    def _child(self, key: str, place: yaml.Node, node: yaml.Node) -> Self:
        child = replace(self, line=place.start_mark.line + 1, key=key, node=node)
        if not node.tag.startswith("tag:yaml.org,2002:"):
            raise child.error(
                f'The value of "{key}" starts with "!".',
                "Put it in quotes. For a secret, write ${NAME} and set that variable.",
            )
        return child

    def _unknown(self, entry: Self, known: Collection[str]) -> SettingError:
        key = re.split(r"[:=\s]", entry.key)[0]  # The rest could be a password.
        hint = f"Check its indentation. The keys here are: {', '.join(known)}."
        if key != entry.key and key in known:
            hint = "Put a colon and a space after the key."
        elif close := difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.7):
            hint = f'Did you mean "{close[0]}"?'
        return entry.error(f'"{self.key}" has no setting "{key}".', hint)

    def _wrong(self, hint: str) -> SettingError:
        return self.error(f'"{self.key}" cannot be "{self.node.value[:40]}".', hint)


def read_document(path: Path) -> Value:
    text = _read_text(path)
    try:
        node = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None  # PyYAML's text may hold a secret.
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise SettingError(f"{path}:{line}: This is not text.", "Save it as UTF-8.") from None
    except RecursionError:
        raise SettingError(f"{path}:1: It is nested too deeply.", "See docs/watch.md.") from None
    if node is None:
        raise SettingError(f"{path}:1: The file is empty.", "docs/watch.md has an example.")
    return Value(path, node.start_mark.line + 1, path.name, node)


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SettingError(f'Cannot read "{path}": {reason(error)}.', "Check the path.") from error
    if len(data) > MAX_BYTES:
        raise SettingError(f'"{path}" is larger than 1 MB.', "Give the YAML file: docs/watch.md.")
    data = data.rstrip(b"\x1a")  # DOS's end-of-file mark.
    try:
        text = data.decode(text_encoding(data, (*UNICODE_ENCODINGS, "cp1252")))
    except UnicodeDecodeError:
        raise SettingError(f'"{path}" is not text.', "Save it as UTF-8.") from None
    # Text that is copied from a web page is often indented with no-break spaces.
    return re.sub("\r\n?", "\n", text).replace("\ufeff", "").replace("\xa0", " ")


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
    elif "flow" in context and "${" in text:
        hint = 'Close each bracket, and inside brackets put "${NAME}" in quotes.'
    detail = f"{context}, {problem}" if context else problem
    return SettingError(f"{path}:{line + 1}: This is not valid YAML: {detail}.", hint)
