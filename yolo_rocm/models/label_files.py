"""Reads class names from plain, numbered, CSV, YAML and JSON files."""

import ast
import csv
import itertools
import json
import logging
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from yolo_rocm.errors import ModelError, reason
from yolo_rocm.storage import UNICODE_ENCODINGS, text_encoding

log = logging.getLogger(__name__)

MAX_BYTES = 4_000_000
_FORMATS = "Give one name per line, or a YAML or JSON file with a list of names."
_NUMBERED_LINE = re.compile(r"([0-9]{1,9})(?:\s*[:,;=]\s*|\.?\s+)(\S.*)")
_NAME_HEADINGS = ("displayname", "name", "names", "classname", "label", "labelname", "class")
_YAML_NAMES_KEY = re.compile(r"^names\s*:", re.MULTILINE)
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0e-\x1f]")


def read_labels(path: Path) -> tuple[str, ...]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ModelError(
            f'Cannot read the label file "{path}": {reason(error)}.', "Check the --labels path."
        ) from error
    try:
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 1_000_000} MB")
        return _parse(_plain_text(data, path), path.suffix.lower())
    except (ValueError, SyntaxError, RecursionError, csv.Error) as error:
        raise ModelError(f'"{path}" is not a label file: {reason(error)}.', _FORMATS) from error


def names_from(document: Any) -> tuple[str, ...]:
    """The names in a parsed list, or a mapping between numbers and names."""
    if isinstance(document, dict):
        for key in ("names", "id2label", "labels", "classes", "categories"):
            if isinstance(document.get(key), list | dict):
                return names_from(document[key])
        if all(str(key).isdecimal() for key in document):
            return _in_numbered_order((int(key), name) for key, name in document.items())
        if all(type(number) is int for number in document.values()):
            return _in_numbered_order((number, name) for name, number in document.items())
    elif isinstance(document, list):
        if all(isinstance(item, dict) and type(item.get("id")) is int for item in document):
            # COCO's categories: the ids have gaps, and the classes follow their order.
            document = [item.get("name") for item in sorted(document, key=lambda c: c["id"])]
        return _cleaned(document)
    raise ValueError('it has no "names" list')


def _plain_text(data: bytes, path: Path) -> str:
    # DOS's end-of-file mark would make a short file look binary.
    encoding = text_encoding(data.replace(b"\x1a", b" "), ("ascii", *UNICODE_ENCODINGS, "cp1252"))
    try:
        text = data.decode(encoding, errors="replace" if encoding == "cp1252" else "strict")
    except UnicodeDecodeError as error:
        raise ValueError("it is not text") from error
    text = text.replace("\ufeff", "").replace("\xa0", " ").rstrip("\x1a")
    if _CONTROL_CHARACTERS.search(text):
        raise ValueError("it is not text")
    if encoding == "cp1252":
        log.warning('"%s" is not UTF-8, so it was read as Windows-1252.', path)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _parse(text: str, suffix: str) -> tuple[str, ...]:
    if not text.strip():
        raise ValueError("it is empty")
    if suffix in (".yaml", ".yml") or _YAML_NAMES_KEY.search(text):
        return names_from(_load_yaml(text))
    if re.match(r"\s*(\[\s*'|\{\s*('|[0-9]+\s*:))", text):  # A pasted `model.names`.
        return names_from(ast.literal_eval(text.strip()))
    if suffix == ".json" or re.match(r'\s*[\[{]\s*"', text):
        return names_from(json.loads(text))
    lines = [line for line in map(str.strip, text.split("\n")) if line and not _is_comment(line)]
    if suffix in (".csv", ".tsv"):
        lines = _table_lines(lines)
    matches = [match for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
    pairs = [(int(match[1]), match[2]) for match in matches]
    if not _is_numbered(pairs, len(lines)):
        return _cleaned(lines)
    if len(pairs) < len(lines):
        odd_line = next(line for line in lines if not _NUMBERED_LINE.fullmatch(line))
        raise ValueError(f'most lines are "index name", but "{odd_line[:60]}" is not')
    return _in_numbered_order(pairs)


def _table_lines(lines: list[str]) -> list[str]:
    """A spreadsheet's rows as "name" or "index name" lines."""
    delimiter = max(",;\t", key=lines[0].count) if lines else ","
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter)]
    rows = [row for row in rows if any(row)]
    header = [re.sub(r"[\W_]", "", cell.lower()) for cell in rows[0]] if rows else []
    named = [header.index(heading) for heading in _NAME_HEADINGS if heading in header]
    columns = list(itertools.zip_longest(*rows[bool(named) :], fillvalue=""))
    numbers = [column for column in columns if all(map(str.isdecimal, column))]
    texts = [column for column in columns if any(column) and column not in numbers]
    if not columns or (not named and len(texts) > 1):
        raise ValueError('it needs a column with the heading "name"')
    names = columns[named[0]] if named else (texts or numbers)[-1]
    if numbers and numbers[0] is not names:
        return [f"{number} {name}" for number, name in zip(numbers[0], names, strict=True)]
    return list(names)


def _is_comment(line: str) -> bool:
    return line.startswith("# ")  # A bare "#" is a class in character recognition.


def _is_numbered(pairs: list[tuple[int, str]], line_count: int) -> bool:
    """Tells an index from a name that starts with a number, such as "5 euro" or "30 km/h"."""
    if len(pairs) * 2 <= line_count:
        return False
    numbers = sorted(number for number, _ in pairs)
    counts_from_one = numbers == list(range(1, line_count + 1))
    return numbers[0] == 0 or (counts_from_one and len({name for _, name in pairs}) > 1)


def _load_yaml(text: str) -> Any:
    import yaml

    try:
        # BaseLoader builds only strings, so classes called "no" or "007" keep their spelling.
        return yaml.load(text.expandtabs(2), Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"bad YAML: {error}") from error


def _in_numbered_order(pairs: Iterable[tuple[int, Any]]) -> tuple[str, ...]:
    ordered = sorted(pairs, key=lambda pair: pair[0])
    first = 1 if ordered and ordered[0][0] == 1 else 0
    for expected, (number, _) in enumerate(ordered, start=first):
        if number < expected:
            raise ValueError(f"index {number} appears twice")
        if number > expected:
            raise ValueError(f"index {expected} is missing")
    return _cleaned([name for _, name in ordered])


def _cleaned(names: list[Any]) -> tuple[str, ...]:
    if not names:
        raise ValueError("it has no names")
    for index, name in enumerate(names):
        if not isinstance(name, str | int | float) or not str(name).strip():
            raise ValueError(f"class {index} has no name")
    return tuple(unicodedata.normalize("NFC", " ".join(str(name).split())) for name in names)
