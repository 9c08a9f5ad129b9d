"""What the routes of the page ask of the running service."""

from typing import Protocol

from yolo_rocm.watch.history import History
from yolo_rocm.watch.region_store import RegionStore
from yolo_rocm.watch.status import CameraStatus, Record


class WatchState(Protocol):
    """What the page reads. Any thread may call it."""

    @property
    def history(self) -> History: ...

    @property
    def region_store(self) -> RegionStore: ...

    def cameras(self) -> list[CameraStatus]: ...

    def picture(self, camera: str, side: int) -> bytes | None:
        """Its latest frame as a JPEG with boxes and no regions. None while it is unavailable."""

    def recent_events(self) -> list[Record]:
        """The latest, newest first."""

    def snapshot(self, name: str) -> bytes | None:
        """The JPEG that an event's "snapshot" names, unless it is gone."""

    def outputs(self) -> dict[str, str | None]:
        """Each broker and webhook, by a name that is safe to show, with its problem or None."""
