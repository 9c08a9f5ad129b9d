"""The search's option and its table, for `compile --tune` and `benchmark --compare`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from yolo_rocm.cli.options import FloatRange, option
from yolo_rocm.system.text import printable

if TYPE_CHECKING:
    from yolo_rocm.checks.tuning import Search

tune_for_option = option(
    "--tune-for SECONDS",
    "Tune for at most this long. 0 skips the search for this GPU's fastest settings.",
    type=FloatRange(min=0),
    default=1800,
)


def search_text(found: "Search") -> str:
    return "\n".join(map(printable, _lines(found)))


def _lines(found: "Search") -> Iterator[str]:
    width = max(len("candidate"), *(len(str(one.tuning)) for one in found.candidates)) + 2
    yield f"Tuning on {found.device}"
    yield f"{'candidate':<{width}}{'result':<13}{'fps':>9}{'ratio':>8}"
    for one in found.candidates:
        line = f"{one.tuning!s:<{width}}{one.outcome:<13}"
        line += "" if one.fps is None else f"{one.fps:>9.1f}"
        line += "" if one.speedup is None else f"{one.speedup:>8.2f}"
        yield f"{line}  {one.detail}".rstrip()
    yield ""
    if not found.is_complete:
        yield "Time ran out. The compiles are kept, so the same command gets further next time."
    if found.winner == found.candidates[0].tuning:
        yield "Nothing beat the default."
    else:
        yield f"{found.speedup:.2f} times as fast as the default: {found.winner}"
        yield f'Later runs of this model on this GPU use it. It is stored in "{found.file}".'
