"""The files of a page."""

import asyncio
import re
from pathlib import Path

from yolo_rocm.web.routing import page_routes


def test_a_page_is_made_of_every_file_in_its_folder(monkeypatch):
    static = Path("some_page/static")
    static.mkdir(parents=True)
    Path("some_page/__init__.py").touch()
    for name in ("a.html", "page.html", "a.css", "page.css", "a.js", "a.js~", ".a.js"):
        (static / name).write_text(f"[{name}]")
    monkeypatch.syspath_prepend(Path.cwd())
    routes = page_routes("Title", "some_page")

    def text(path):
        return asyncio.run(routes[path]["GET"](None)).text

    assert "[page.html][a.html]" in text("/")
    assert re.findall(r"static/(\w+)\.css", text("/")) == ["base", "page", "a"]
    assert text("/static/a.js") == "[a.js]"
    assert {path for path in routes if "a." in path} == {"/static/a.css", "/static/a.js"}
