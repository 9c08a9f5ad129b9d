"""The choices that `compile --tune` makes for a model on one GPU."""

from dataclasses import dataclass

from yolo_rocm.settings.checks import check_choice

CHANNELS_FIRST, CHANNELS_LAST = "channels_first", "channels_last"
MLIR_OFF, MLIR_EVERYWHERE = "off", "everywhere"
BATCHES = (1, 4, 8, 16)
SESSIONS = (1, 2, 3, 4)


@dataclass(frozen=True)
class Tuning:
    """None leaves a choice to the engine."""

    precision: str | None = None
    layout: str | None = None
    """Of the tensors that convolutions take."""
    mlir: str | None = None
    batch: int | None = None
    sessions: int | None = None
    hip_graph: bool = True
    """False rules one out. True still needs a release and a program that can be trusted."""

    def __post_init__(self) -> None:
        check_choice("layout", self.layout, (CHANNELS_FIRST, CHANNELS_LAST))
        check_choice("mlir", self.mlir, (MLIR_OFF, MLIR_EVERYWHERE))
        for count, known in ((self.batch, BATCHES), (self.sessions, SESSIONS)):
            if count is not None and not (isinstance(count, int) and count in known):
                raise ValueError(f"{count!r} is not one of {known}")

    def __str__(self) -> str:
        parts = [
            self.precision,
            self.layout and self.layout.replace("_", " "),
            self.mlir and f"MLIR {self.mlir}",
            self.batch and f"batch {self.batch}",
            self.sessions and f"{self.sessions} session{'s' * (self.sessions > 1)}",
            not self.hip_graph and "no HIP graph",
        ]
        return ", ".join(str(part) for part in parts if part)
