"""Which split each source, an image or a whole video, goes to."""

from sqlite3 import Row

from yolo_rocm.outputs.dataset.state import SAMPLES, State

SPLITS = ("train", "val")
_VAL_ONE_IN = 5


def split_of(digest: str) -> str:
    return "val" if int(digest, 16) % _VAL_ONE_IN == 0 else "train"


def rebalance(state: State) -> list[str]:
    """With few sources, the hashes may leave a split with no objects, or val the larger.

    Only new sources change split. Returns their digests.
    """
    moved = []

    def move(source: Row, split: str) -> None:
        state.run("UPDATE sources SET split = ? WHERE digest = ?", split, source["digest"])
        moved.append(source["digest"])

    def count(split: str, what: str = "*") -> int:
        return int(state.run(f"SELECT count({what}) FROM {SAMPLES} WHERE split = ?", split)[0][0])

    def labelled(split: str) -> int:
        return count(split, "DISTINCT CASE WHEN objects THEN digest END")

    def new_sources(split: str, order: str, limit: int) -> list[Row]:
        return state.run(
            f"SELECT digest, count(*) AS size FROM {SAMPLES} WHERE split = ? GROUP BY digest "
            f"HAVING min(is_new) AND max(objects) ORDER BY size {order}, digest LIMIT ?",
            *(split, limit),
        )

    excess = max(count("val") - count("train"), int(not labelled("train")))
    for source in new_sources("val", "DESC", excess):
        if excess > 0:
            move(source, "train")
            excess -= 2 * source["size"]
    if not labelled("val") and labelled("train") > 1:
        for source in new_sources("train", "ASC", 1):
            move(source, "val")
    return moved
