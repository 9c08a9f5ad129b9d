"""Reads the commands in README.md and docs/, and the output that is shown for them."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import dedent

from yolo_rocm.models import coco

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
_BLOCK_OR_SPAN = re.compile(r"```(\w*)\n(.*?)^ *```|`([^`]*)`", re.DOTALL | re.MULTILINE)


@dataclass
class Example:
    text: str
    shown: list[str] = field(default_factory=list)

    @property
    def words(self):
        """Without comments. Each shell operator is a word."""
        lexer = shlex.shlex(self.text.replace("\\\n", ""), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        return list(lexer)

    @property
    def command(self):
        return " ".join(self.words)


def blocks(page, language):
    found = _BLOCK_OR_SPAN.findall(page.read_text())
    return [dedent(body) for its_language, body, _ in found if its_language == language]


def examples(page):
    """In order: each command of an `sh` or `console` block, and each of ours in a sentence."""
    found = []
    for language, body, span in _BLOCK_OR_SPAN.findall(page.read_text()):
        if language in ("sh", "console"):
            found += _commands(dedent(body), prompt="$ " if language == "console" else "")
        elif re.match(r"yolo-rocm [a-z-]+\s", span):  # Fewer words only name a command.
            found.append(Example(" ".join(span.split())))
        else:
            assert language or not body, f"{page.name} has a block that names no language"
    return found


def _commands(block, prompt):
    found, lines = [], iter(block.splitlines())
    for line in filter(None, lines):
        if not line.startswith(prompt):
            found[-1].shown.append(line)
            continue
        text = line.removeprefix(prompt)
        here_document = re.search(r"<<'(\w+)'", text)
        while text.endswith("\\") or (here_document and not text.endswith(f"\n{here_document[1]}")):
            text += "\n" + next(lines)
        found.append(Example(text))
    return found


def shape_of(line):
    """A pattern for a shown line. Numbers, class names, spacing and `...` may be anything."""
    names = "|".join(sorted(coco.NAMES, key=len, reverse=True))
    loose = {
        r"\w*\.\.\. ?": ".*",
        r"\d+(?:\.\d+)?": r"\d+(?:\.\d+)?",
        rf"\b(?:{names})\b": f"(?:{names})",
        " +": r"\s*",
    }
    tokens = re.finditer("|".join(f"({one})" for one in (*loose, ".")), line)
    patterns = [*loose.values(), None]
    shape = "".join(patterns[one.lastindex - 1] or re.escape(one[0]) for one in tokens)
    return re.compile(f"^{shape}$", re.MULTILINE)


def first_missing(shown, output):
    """The first shown line that the output lacks at its place. Other lines may come between."""
    position = 0
    for line in (one for one in shown if one != "..."):
        if not (found := shape_of(line).search(output, position)):
            return line
        position = found.end()
    return None
