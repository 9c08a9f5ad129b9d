"""Changes one item of a YAML text, and leaves every other character as it is.

Libraries that load and dump YAML keep its comments, but lay out all the rest anew.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_WORDS = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[^\W\d][\w .-]*(?<! )")
_COMMENT = re.compile(r"(?<=\s)#.*")
_COMMA = re.compile(r"\s*, *")
_LINE_END = re.compile(r" *(,?) *(#.*)?$", re.MULTILINE)


@dataclass
class Node:
    """A value's place in the text. An alias is not followed."""

    event: Any
    start: int
    end: int
    items: dict[str | int, "Item"] = field(default_factory=dict)

    @property
    def is_alias(self) -> bool:
        return isinstance(self.event, yaml.AliasEvent)

    @property
    def is_flow(self) -> bool:
        return bool(getattr(self.event, "flow_style", False))

    @property
    def anchor(self) -> str:
        return f"&{self.event.anchor}" if self.event.anchor and not self.is_alias else ""


class Item(NamedTuple):
    start: int
    """Of its key or its dash."""
    key: Node | None
    value: Node
    parent: Node


class YamlText:
    """Each change gives a new text. A value is text, or a list or a dictionary of values."""

    def __init__(self, text: str) -> None:
        self.text, events = text, yaml.parse(text, yaml.BaseLoader)
        self._root = self._node(next(e for e in events if isinstance(e, yaml.NodeEvent)), events)
        self._is_json = bool(re.match(r'\{\s*"', text[self._root.start :]))

    def item(self, *path: str | int) -> Item | None:
        item, node = None, self._root
        for key in path:
            if (item := node.items.get(key)) is None:
                return None
            node = item.value
        return item

    def line(self, index: int) -> int:
        return self.text.count("\n", 0, index) + 1

    def added(self, to: Item, key: str | None, value: Any) -> "YamlText":
        """With an item at the end of `to`. That of a list has no key."""
        if not (items := list(to.value.items.values())):
            new = self._flow_item(key, value)
            return self._spliced(to.value.end - 1, to.value.end - 1, new)
        last, indent = items[-1], self._indent(items[-1].start)
        if not to.value.is_flow:
            new = f"\n{indent}{self._block_item(key, value, indent)}"
        elif rest := _LINE_END.match(self.text, last.value.end):
            new = f"{',' * (not rest[1])}\n{indent}{self._flow_item(key, value)}{rest[1]}"
        else:
            new = f", {self._flow_item(key, value)}"
        return self._spliced(last.value.end, last.value.end, new)

    def with_value(self, item: Item, value: Any) -> "YamlText":
        """Its anchor stays."""
        old, start = item.value, item.value.start
        new = f"{old.anchor} " * bool(old.anchor) + self._flow(value)
        if item.key and not item.parent.is_flow and _has_items(value):
            new = f": {old.anchor}".rstrip() + self._block(value, self._indent(item.start))
            start = item.key.end
        elif item.key and (start == old.end or self.line(start) > self.line(item.start)):
            start, new = item.key.end, f": {new}"
        return self._spliced(start, old.end, new)

    def with_key(self, item: Item, key: str) -> "YamlText":
        assert item.key
        return self._spliced(item.key.start, item.key.end, self._scalar(key, is_key=True))

    def merging(self, alias: Item) -> "YamlText":
        """`*name` becomes `{<<: *name}`, which can take keys of its own."""
        start, end = alias.value.start, alias.value.end
        return self._spliced(start, end, f"{{<<: {self.text[start:end]} }}")

    def without(self, item: Item) -> "YamlText":
        text, start, end = self.text, item.start, item.value.end
        earlier = [one.value.end for one in item.parent.items.values() if one.start < start]
        if item.parent.is_flow and (comma := _COMMA.match(text, end)):
            end = comma.end()
        elif item.parent.is_flow and earlier and (comma := _COMMA.match(text, earlier[-1])):
            cut = comma.end() - comma.start() if comma.end() == start else 1
            text = text[: comma.start()] + text[comma.start() + cut :]
            start, end = start - cut, end - cut
        line_start, line_end = _line_around(text, start, end)
        if not text[line_start:start].strip():
            end += len(text[end:line_end]) - len(text[end:line_end].lstrip())
            if end == line_end and not _COMMENT.search(text, start, end):
                start = line_start - 1
        return YamlText(_spliced(text, start, end, ""))

    def _node(self, event: Any, events: Iterator[Any]) -> Node:
        start = event.start_mark.index
        node = Node(event, start, start + len(self.text[start : event.end_mark.index].rstrip()))
        if not isinstance(event, yaml.CollectionStartEvent):
            return node
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            first = self._node(inner, events)
            if isinstance(event, yaml.MappingStartEvent):
                item = Item(first.start, first, self._node(next(events), events), node)
                node.items[getattr(inner, "value", first.start)] = item
            else:
                dash = first.start if node.is_flow else self.text.rfind("-", 0, first.start)
                node.items[len(node.items)] = item = Item(dash, None, first, node)
            node.end = item.value.end
        if node.is_flow and inner.end_mark:
            node.end = inner.end_mark.index
        return node

    def _spliced(self, start: int, end: int, new: str) -> "YamlText":
        return YamlText(_spliced(self.text, start, end, new))

    def _indent(self, index: int) -> str:
        return " " * (index - self.text.rfind("\n", 0, index) - 1)

    def _block(self, value: Any, outer: str) -> str:
        """The lines of a key's items, further in by the file's own step."""
        nested = (one.value for one in self._root.items.values() if not one.value.is_flow)
        first = next(item for node in nested for item in node.items.values() if item.key)
        indent = outer + self._indent(first.start).removeprefix(self._indent(self._root.start))
        items = value.items() if isinstance(value, dict) else ((None, one) for one in value)
        return "".join(f"\n{indent}{self._block_item(key, one, indent)}" for key, one in items)

    def _block_item(self, key: str | None, value: Any, indent: str) -> str:
        if key is None:
            return f"- {self._flow(value)}"
        rest = self._block(value, indent) if _has_items(value) else f" {self._flow(value)}"
        return f"{self._scalar(key, is_key=True)}:{rest}"

    def _flow_item(self, key: str | None, value: Any) -> str:
        return ("" if key is None else f"{self._scalar(key, is_key=True)}: ") + self._flow(value)

    def _flow(self, value: Any) -> str:
        if isinstance(value, dict):
            return f"{{{', '.join(self._flow_item(*item) for item in value.items())}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(self._flow, value))}]"
        return self._scalar(value)

    def _scalar(self, text: str, is_key: bool = False) -> str:
        is_plain = (
            not self._is_json and _WORDS.fullmatch(text) if is_key else _NUMBER.fullmatch(text)
        )
        return text if is_plain else json.dumps(text, ensure_ascii=False)


def _has_items(value: Any) -> bool:
    """Whether it is worth a line for each item, as a list of numbers or of points is not."""
    if isinstance(value, list):
        return any(isinstance(one, list) and len(one) > 2 for one in value)
    return isinstance(value, dict) and bool(value)


def _line_around(text: str, start: int, end: int) -> tuple[int, int]:
    return text.rfind("\n", 0, start) + 1, (text + "\n").index("\n", end)


def _spliced(text: str, start: int, end: int, new: str) -> str:
    """A comment after the span stays on its line, and those inside it go above."""
    line_start, line_end = _line_around(text, start, end)
    head, (first, newline, others) = text[line_start:start], new.partition("\n")
    indent = head[: len(head) - len(head.lstrip())]
    comments = "".join(f"{indent}{one}\n" for one in _COMMENT.findall(text, start, end))
    line = head + first + text[end:line_end] + newline + others
    return (
        text[:line_start] + (comments + line if line.strip() else comments[:-1]) + text[line_end:]
    )
