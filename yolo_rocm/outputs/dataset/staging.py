"""Replaces a data set's files so that a kill leaves no scratch file among them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from yolo_rocm.outputs.plan import DATASET_STATE
from yolo_rocm.system.files import own_scratch, replacing, writing

STAGED = DATASET_STATE.parent / "staged"


@contextmanager
def staging(folder: Path, path: Path) -> Iterator[Path]:
    """Yields a scratch path, whose file replaces `path` if the block ends well."""
    with writing(path):
        target = path.resolve()
        # A link out of the data set may lead to another disk, which a rename cannot reach.
        is_inside = target.is_relative_to(folder.resolve())
        scratch = folder / STAGED / "file.partial" if is_inside else own_scratch(target)
        scratch.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target, scratch, durable=True) as new:
            yield new
