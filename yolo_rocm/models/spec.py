"""What a runnable program takes and gives, and the shape that it is opened with."""

from dataclasses import dataclass, field

from yolo_rocm.types import Normalisation, Size

TASK_OF_SUFFIX = {"seg": "segment", "pose": "pose", "obb": "obb"}
YUNET = "yunet"
CLASSIFIER, RECOGNISER = LABELLING = ("classifier", "ctc")
"""The families that give a label for a whole picture: its class, or its line of text."""
LINE_SIZE = (48, 320)
"""PP-OCR's input, from its third version on."""


def task_of(name: str) -> str:
    """detect, segment, pose or obb, from the name of a family or of a model in the catalogue."""
    return "pose" if name == YUNET else TASK_OF_SUFFIX.get(name.rpartition("-")[2], "detect")


@dataclass(frozen=True)
class ModelSpec:
    """What a runnable program takes and gives."""

    family: str
    size: Size
    precision: str
    tuned: bool
    """Takes uint8 pixels and gives each anchor's best class, with any groups already summed."""
    normalisation: Normalisation = field(default_factory=Normalisation)
    keypoint_shape: tuple[int, int] | None = None
    built_in_score: float = 0
    built_in_iou: float = 1
    """The thresholds that the program applies by itself."""
    letterbox: str | None = None
    """In place of the family's, for a graph that would resize a whole image itself."""

    @property
    def task(self) -> str:
        return task_of(self.family)


@dataclass(frozen=True)
class Plan:
    """The input size, batch size and threads that a session is opened with."""

    size: Size
    batch: int = 1
    threads: int = 0
    """For an engine that computes on the CPU. 0 is all cores."""
    sessions: int = field(default=1, compare=False)
    """How many run side by side."""
    takes_nv12: bool = False
    """The graph converts video frames to BGR itself, which halves the bytes sent to a GPU."""
    is_dense: bool = False
    """So many anchors will pass the threshold that it is faster to compute every one."""
    keeps_size: bool = field(default=False, compare=False)
    """Every frame runs at `size`, as the programs for other shapes are not ready."""
    least_batch: int = field(default=0, compare=False)
    """If set, a batch that is at most half full runs at this size, as it would take as long as a
    full one."""
