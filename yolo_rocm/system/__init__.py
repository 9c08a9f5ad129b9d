"""Files, processes and threads. Every call that only POSIX has is here."""

import sys

from yolo_rocm.errors import YoloRocmError

if sys.platform == "win32":
    raise YoloRocmError("Windows is not supported yet.", "Run yolo-rocm in WSL or on Linux.")
