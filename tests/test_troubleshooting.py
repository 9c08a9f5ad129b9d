import ast
import re
from pathlib import Path

CHECKOUT = Path(__file__).parent.parent


def source_texts():
    """Every string in the package, with … for each part that is filled in."""
    for file in CHECKOUT.glob("yolo_rocm/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.JoinedStr):
                yield "".join(p.value if isinstance(p, ast.Constant) else "…" for p in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def test_every_quoted_message_is_still_in_the_source():
    page = (CHECKOUT / "docs/troubleshooting.md").read_text()
    messages = re.findall(r"^\| `([^`]+)` \|", page, re.MULTILINE)
    assert len(messages) == page.count("\n| ") - page.count("\n| Message |") > 10
    texts = "\n".join(text.replace("\n", " ") for text in source_texts())
    patterns = {
        m: ".*".join(re.escape(p.strip()) for p in m.strip("… ").split("…")) for m in messages
    }
    assert [message for message, pattern in patterns.items() if not re.search(pattern, texts)] == []
