"""Running out of memory on one input fails that input, and not the job."""

import re
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from yolo_rocm.errors import InputError, YoloRocmError

Made = TypeVar("Made")

# As OpenCV and Pillow's decoders word it. PyAV's error is a MemoryError.
_OUT_OF_MEMORY = re.compile("Insufficient memory|bad_alloc|out of memory|decoder error -9")
_LARGE_BYTES = 50_000_000


def check_memory(needed_bytes: int) -> None:
    """Raises MemoryError unless a large need, and a little more, can be met.

    A library that allocates bit by bit starves the other threads before it fails, and some
    abort. One block fails at once, and costs nothing while it is untouched.
    """
    if needed_bytes > _LARGE_BYTES:
        np.empty(needed_bytes + _LARGE_BYTES, np.uint8)


def is_out_of_memory(error: BaseException) -> bool:
    """On the host. A device that runs out raises a DeviceError, which ends the run."""
    if isinstance(error, MemoryError):
        return True
    return not isinstance(error, YoloRocmError) and bool(_OUT_OF_MEMORY.search(str(error)))


def memory_error(subject: str) -> InputError:
    return InputError(
        f"{subject} needs more memory than is free.", "Scale it down, or allow the job more memory."
    )


def attempt(work: Callable[[], Made], subject: str) -> Made | InputError:
    """What `work` makes of one input, or why it failed on that input.

    The error holds no traceback, which would keep the work's arrays.
    """
    try:
        return work()
    except InputError as error:
        return InputError(error.message, error.hint)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    return memory_error(subject)
