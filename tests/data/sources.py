"""Reads sources.txt, the list of the test data that can be downloaded."""

from pathlib import Path
from typing import NamedTuple

DOWNLOADS = Path(__file__).resolve().parents[2] / "build/test-data"


class Source(NamedTuple):
    sha256: str
    address: str


def read_sources() -> dict[str, list[Source]]:
    """Each file's name, and its sources in the order of choice."""
    sources: dict[str, list[Source]] = {}
    for line in Path(__file__).with_name("sources.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            name, sha256, address = line.split()
            sources.setdefault(name, []).append(Source(sha256, address))
    return sources
