"""A frame with its detections, or the reason why there are none."""

from dataclasses import replace
from typing import Any, Self

from yolo_rocm.errors import InputError
from yolo_rocm.types.detections import Detections
from yolo_rocm.types.frames import IN_MEMORY, Frame, Source


class Result:
    """The detections in one frame. `Detector.stream` makes these.

    If the input failed, `frame` and `detections` raise `error`, so that a failure cannot pass for
    an empty scene.

    Attributes:
        source: The path or URL, without any password.
        error: An `InputError` if the input failed, and otherwise None.
        frame: The `Frame` that was detected in.
        detections: The `Detections` in that frame.
    """

    def __init__(self, source: str, outcome: tuple[Frame, Detections] | InputError) -> None:
        self.source = source
        self._outcome = outcome
        self.origin = IN_MEMORY
        self.failed_frame: tuple[int, float | None] | None = None
        """Its index and time, if one frame failed and its video or camera goes on."""
        self.notes: dict[str, Any] = {}
        """What stages have added for later stages and writers, each under a name of its own."""

    @property
    def error(self) -> InputError | None:
        return self._outcome if isinstance(self._outcome, InputError) else None

    @property
    def frame(self) -> Frame:
        return self._success()[0]

    @property
    def detections(self) -> Detections:
        return self._success()[1]

    def __repr__(self) -> str:
        return f"Result({self.source!r}, {self._outcome!r})"

    # These, and all attributes but `source`, are for this package's own use.

    @classmethod
    def of(cls, frame: Frame, detections: Detections) -> Self:
        if frame._reduced is not None:  # Callers may keep many results.
            frame = replace(frame, _reduced=None)
        result = cls(frame.source, (frame, detections))
        result.origin = frame._origin
        return result

    @classmethod
    def failed(cls, source: Source, error: InputError) -> Self:
        result = cls(source.name, error)
        result.origin = source
        return result

    @classmethod
    def failed_on(cls, frame: Frame, error: InputError) -> Self:
        """For a frame that was read, but on which the model failed."""
        name = f'"{frame.source}"' if frame.source else "the image"
        name = name if _place_of(frame) is None else f"frame {frame.index} of {name}"
        result = cls(
            frame.source, InputError(f"Cannot detect in {name}. {error.message}", error.hint)
        )
        result.origin, result.failed_frame = frame._origin, _place_of(frame)
        return result

    def but(self, frame: Frame | None = None, detections: Detections | None = None) -> Self:
        """With another frame or other detections, and the same notes."""
        result = self.of(frame or self.frame, self.detections if detections is None else detections)
        result.notes = self.notes
        return result

    def with_error(self, error: InputError) -> Self:
        """For a frame that was detected in, but could not be finished."""
        result = self.failed(self.origin, error)
        result.failed_frame = _place_of(self.frame)
        return result

    def _success(self) -> tuple[Frame, Detections]:
        if isinstance(self._outcome, InputError):
            raise self._outcome
        return self._outcome


def _place_of(frame: Frame) -> tuple[int, float | None] | None:
    """None for an image."""
    is_image = frame.time is None and frame._origin.kind == "image"
    return None if is_image else (frame.index, frame.time)
