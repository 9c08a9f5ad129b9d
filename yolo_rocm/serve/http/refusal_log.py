"""Frigate takes any failure for an empty scene and says nothing, so the server has to."""

import logging
import math
import time

from yolo_rocm.outputs.records import printable
from yolo_rocm.serve.http.exchange import RefusedError

log = logging.getLogger(__name__)

_QUIET_SECONDS = 60


class RefusalLog:
    """One line a minute for each status, so that no client can fill the log."""

    def __init__(self) -> None:
        self._logged_at: dict[int, float] = {}

    def add(self, error: RefusedError) -> None:
        now = time.monotonic()
        if now - self._logged_at.get(error.status, -math.inf) > _QUIET_SECONDS:
            self._logged_at[error.status] = now
            log.warning("Refused a request (%d): %s", error.status, printable(str(error)))
