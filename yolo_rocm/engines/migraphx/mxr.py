"""Reads what a .mxr file says about itself, without MIGraphX."""

import mmap
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolo_rocm.errors import ModelError

_HEADER_BYTES = 1 << 16
_CODE_OBJECT = re.compile(rb"amdgcn-amd-amdhsa--(gfx[0-9a-f]+)(?![0-9a-f-])")


@dataclass(frozen=True)
class MxrHeader:
    file_version: int
    migraphx_version: str
    target: str | None
    """"gpu" or "ref". None if the program was saved before it was compiled."""


def read_header(path: Path) -> MxrHeader:
    import msgpack

    with path.open("rb") as file:
        unpacker = msgpack.Unpacker(max_buffer_size=_HEADER_BYTES)
        unpacker.feed(file.read(_HEADER_BYTES))
    fields: dict[str, Any] = {}
    with suppress(ValueError, TypeError, LookupError, msgpack.UnpackException):
        for _ in range(unpacker.read_map_header()):
            if (key := unpacker.unpack()) == "modules":
                target = fields["targets"][0]["name"] if fields["targets"] else None
                return MxrHeader(int(fields["version"]), str(fields["migraphx_version"]), target)
            fields[key] = unpacker.unpack()
    raise _not_a_program(path)


def check_whole(path: Path) -> None:
    import msgpack

    with path.open("rb") as file:
        try:
            msgpack.Unpacker(file, max_buffer_size=0).skip()
        except (ValueError, msgpack.UnpackException) as error:
            raise _not_a_program(path) from error


def compiled_for(path: Path) -> str | None:
    """The gfx target. MIGraphX does not record it, but each embedded kernel does."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        found = _CODE_OBJECT.search(data)
        return found[1].decode() if found else None


def _not_a_program(path: Path) -> ModelError:
    return ModelError(
        f'"{path}" is not a MIGraphX program, or is cut short.',
        "Make one with `yolo-rocm compile MODEL.onnx`.",
    )
