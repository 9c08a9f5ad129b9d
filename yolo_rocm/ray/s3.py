"""Objects in S3, or in any server that speaks its protocol."""

import functools
import os
from collections.abc import Iterator
from typing import Any

from pyarrow import fs

from yolo_rocm.errors import InputError, reason
from yolo_rocm.inputs.credentials import redact
from yolo_rocm.inputs.suffixes import IMAGE_SUFFIXES, VIDEO_SUFFIXES, suffix_of
from yolo_rocm.types import S3

HINT = "Check the address, the AWS_* credentials and AWS_ENDPOINT_URL."
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
_PORTABLE_VARIABLES = (
    "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION",
    "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_EC2_METADATA_DISABLED",
)  # fmt: skip


def portable_variables() -> dict[str, str]:
    """The AWS_* variables that also work on another machine, unlike a profile or a token file."""
    return {name: os.environ[name] for name in _PORTABLE_VARIABLES if name in os.environ}


def locate(url: str) -> tuple[Any, str]:
    """The file system, and the path in it."""
    path = url.removeprefix(S3).rstrip("/")
    if not path or "@" in path.partition("/")[0] or ":" in path.partition("/")[0]:
        raise ValueError("it does not start with a bucket's name")
    variable = os.environ.get
    endpoint = variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL")
    region = variable("AWS_REGION") or variable("AWS_DEFAULT_REGION")
    return _file_system(path.partition("/")[0], endpoint, region), path


def read_object(url: str) -> bytes:
    try:
        system, path = locate(url)
        with system.open_input_file(path) as file:
            return bytes(file.read())
    except FileNotFoundError as error:
        raise InputError(f'"{redact(url)}" does not exist.', "Check the address.") from error
    except (OSError, ValueError) as error:
        raise InputError(f'Cannot read "{redact(url)}": {reason(error)}.', HINT) from error


def objects_under(url: str) -> Iterator[str]:
    """The object at `url`, or the images and videos under it, in a stable order."""
    try:
        system, path = locate(url)
        kind = system.get_file_info(path).type
        if kind == fs.FileType.File:
            yield url
        elif kind == fs.FileType.Directory:
            yield from _walk(system, path)
    except (OSError, ValueError) as error:
        raise InputError(f'Cannot list "{redact(url)}": {reason(error)}.', HINT) from error


def _walk(system: Any, folder: str) -> Iterator[str]:
    # A level at a time, because pyarrow returns a listing whole.
    entries = sorted(
        (entry.path, entry.is_file)
        for entry in system.get_file_info(fs.FileSelector(folder))
        if not entry.base_name.startswith(".")
    )
    for path, is_file in entries:
        if not is_file:
            yield from _walk(system, path)
        elif suffix_of(path) in MEDIA_SUFFIXES:
            yield S3 + path


@functools.cache
def _file_system(bucket: str, endpoint: str | None, region: str | None) -> Any:
    if "AWS_ACCESS_KEY_ID" in os.environ:  # Then the EC2 metadata service is not needed.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    region = region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket))
    return fs.S3FileSystem(endpoint_override=endpoint, region=region)
