"""The `data` fixture's folder, which skips a test at the first file that it lacks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from tests.data.sources import read_sources

PUBLISHED = tuple(read_sources())


class MissingData(pytest.skip.Exception):
    """A skip for want of a real model, photo or video."""

    __module__ = "builtins"  # Otherwise pytest prints the module's name before each reason.


@dataclass(frozen=True)
class DataFolder:
    """`folder / name` gives a file's Path or another DataFolder.

    To list a folder or pass it on needs all of its published files, so that no test passes on
    what is left of it after a failed download.
    """

    root: Path
    prefix: str = ""

    def __truediv__(self, name: str) -> "Path | DataFolder":
        name = f"{self.prefix}{name}"
        if (self.root / name).is_dir() or _published_in(f"{name}/"):
            return DataFolder(self.root, f"{name}/")
        return self._require(name)

    def __fspath__(self) -> str:
        for name in _published_in(self.prefix):
            self._require(name)
        return str(self.root / self.prefix)

    __str__ = __fspath__

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # pytest and copy probe for private names.
            raise AttributeError(attribute)
        return getattr(Path(self), attribute)

    def _require(self, name: str) -> Path:
        if (path := self.root / name).is_file():
            return path
        if name in PUBLISHED:
            raise MissingData(f"needs {name}: run `make test-data`")
        raise MissingData(f"needs {name}, which has no download: see tests/data/README.md")


def _published_in(prefix: str) -> list[str]:
    return [name for name in PUBLISHED if name.startswith(prefix)]
