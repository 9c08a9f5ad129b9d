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
from yolo_rocm.system.text import read_text

log = logging.getLogger(__name__)

MAX_MEGABYTES = 4
_MAX_TITLE_ROWS = 10
_FORMATS = "Give one name per line, or a YAML or JSON file with a list of names."
_NUMBERED_LINE = re.compile(r"([0-9]{1,9})(?:\s*[:,;=]\s*|\.?\s+)(\S.*)")
_NAME_HEADINGS = ("displayname", "name", "names", "classname", "label", "labelname", "class")
_INDEX_HEADING = re.compile(r"(class|label|category)?(id|index|idx|number)")
_SEPARATOR_LINE = re.compile(r'\s*"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)  # Excel's.
_YAML_NAMES_KEY = re.compile(r"^names\s*:", re.MULTILINE)


def read_labels(path: Path) -> tuple[str, ...]:
    try:
        return _parse(read_text(path, MAX_MEGABYTES).replace("\xa0", " "), path.suffix.lower())
    except OSError as error:
        raise ModelError(
            f'Cannot read the label file "{path}": {reason(error)}.', "Check the --labels path."
        ) from error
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
        if all(map(_is_index, document.values())):
            return _in_numbered_order((int(number), name) for name, number in document.items())
    elif isinstance(document, list):
        if all(isinstance(item, dict) and _is_index(item.get("id")) for item in document):
            # COCO's categories: the ids have gaps, and the classes follow their order.
            document = [item.get("name") for item in sorted(document, key=lambda c: int(c["id"]))]
        return _cleaned(document)
    raise ValueError('it has no "names" list')


def _is_index(value: object) -> bool:
    """It is text in YAML, and in JSON that quotes its numbers."""
    return type(value) is int or (isinstance(value, str) and value.isdecimal())


def _parse(text: str, suffix: str) -> tuple[str, ...]:
    if not text.strip():
        raise ValueError("it is empty")
    if suffix in (".yaml", ".yml") or _YAML_NAMES_KEY.search(text):
        return names_from(_load_yaml(text))
    if re.match(r"\s*(\[\s*'|\{\s*('|[0-9]+\s*:))", text):  # A pasted `model.names`.
        return names_from(ast.literal_eval(text.strip()))
    if suffix == ".json" or re.match(r'\s*[\[{]\s*"', text):
        return names_from(json.loads(text))
    if suffix in (".csv", ".tsv") or _SEPARATOR_LINE.match(text):
        return _from_table(_rows(text))
    return _from_lines(text.split("\n"))


def _from_lines(lines: Iterable[str]) -> tuple[str, ...]:
    lines = [line for line in map(str.strip, lines) if line and not _is_comment(line)]
    matches = [match for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
    pairs = [(int(match[1]), match[2]) for match in matches]
    if not _is_numbered(pairs, len(lines)):
        return _cleaned(lines)
    if len(pairs) < len(lines):
        odd_line = next(line for line in lines if not _NUMBERED_LINE.fullmatch(line))
        raise ValueError(f'most lines are "index name", but "{odd_line[:60]}" is not')
    return _in_numbered_order(pairs)


def _rows(text: str) -> list[list[str]]:
    """A spreadsheet's rows, from its header on if it has one."""
    declared = _SEPARATOR_LINE.match(text)
    lines = text[declared.end() if declared else 0 :].split("\n")
    lines = [f"{line}\n" for line in lines if not _is_comment(line.strip())]
    tables = [
        _without_title([[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=one)])
        for one in (declared[1] if declared else ",;\t")
    ]
    # The right delimiter finds a header, and splits the first row.
    return max(tables, key=lambda rows: (_is_header(rows[0]), len(rows[0])) if rows else (False, 0))


def _without_title(rows: list[list[str]]) -> list[list[str]]:
    """Also without empty rows. A class may be called "name", so that alone is not a header."""
    filled = [(number, row) for number, row in enumerate(rows) if any(row)]
    rows = [row for _, row in filled]
    widths = [sum(map(bool, row)) for row in rows]
    for start, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        is_wider = start > 0 and widths[start] > max(widths[:start])
        if _is_header(row):
            has_both = bool(_name_columns(row) and _index_columns(row))
            follows_gap = filled[start][0] > filled[start - 1][0] + 1
            is_unbroken = 0 < filled[-1][0] - filled[start][0] == len(rows) - 1 - start
            if start == 0 or is_wider or has_both or (follows_gap and is_unbroken):
                return rows[start:]
        elif (
            is_wider and "0" in row and not any(map(str.isdecimal, itertools.chain(*rows[:start])))
        ):
            return rows[start:]
    return rows


def _headings(row: list[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in row]


def _name_columns(row: list[str]) -> list[int]:
    headings = _headings(row)
    return [headings.index(heading) for heading in _NAME_HEADINGS if heading in headings]


def _index_columns(row: list[str]) -> list[int]:
    return [i for i, heading in enumerate(_headings(row)) if _INDEX_HEADING.fullmatch(heading)]


def _is_header(row: list[str]) -> bool:
    return bool(_name_columns(row) or _index_columns(row)) and not any(map(str.isdecimal, row))


def _from_table(rows: list[list[str]]) -> tuple[str, ...]:
    header = rows[0] if rows and _is_header(rows[0]) else []
    if not (body := rows[bool(header) :]):
        raise ValueError("it has no names")
    columns = [column[1:] for column in itertools.zip_longest(header, *body, fillvalue="")]
    used = [i for i, column in enumerate(columns) if any(column)]
    numbers = [i for i in used if all(map(str.isdecimal, columns[i]))]
    indexes = [i for i in _index_columns(header) if i in used]
    if named := _name_columns(header):
        if (chosen := next((i for i in named if i in used), None)) is None:
            raise ValueError(f'its "{header[named[0]]}" column is empty')
    else:
        texts = [i for i in used if i not in numbers + indexes]
        if header and not texts:
            raise ValueError(f'it has an "{header[_index_columns(header)[0]]}" column but no names')
        if len(texts) > 1:
            raise ValueError('it needs a column with the heading "name"')
        chosen = (texts or numbers)[-1]
    names = columns[chosen]
    if not header and len(used) == 1 and any(_name_columns([name]) for name in names[1:3]):
        log.warning('"%s" was read as a class. If it is a title, remove its row.', names[0])
    for i in sorted(set(numbers) - {chosen}, key=lambda i: (i not in indexes, i)):
        order = [int(cell) for cell in columns[i]]
        # Under another heading, the numbers may be counts.
        if i in indexes or not header or {*order} | {0} >= {*range(len(order))}:
            return _in_numbered_order(zip(order, names, strict=True))
    return _from_lines(_cleaned(list(names))) if len(used) == 1 else _cleaned(list(names))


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
