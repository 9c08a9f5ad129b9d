"""Resumable jsonl, which is its own record."""

from pathlib import Path

from yolo_rocm.outputs.sinks import Writer
from yolo_rocm.outputs.text import JsonlWriter
from yolo_rocm.resume.ledger import Ledger
from yolo_rocm.resume.lines import LineStore


def resume_jsonl(results: Path, state: Path, ledger: Ledger) -> Writer:
    store = LineStore(results, state / "copy.partial")
    if ledger.read(store.rows()):
        store.keep(ledger.keeps)
    return JsonlWriter(results, appending=True)
