"""The share of labelled people that --blur hides, beside blurring only the reported boxes."""

import sys
from pathlib import Path

from tests.support import hidden, mot

METHODS = {"Reported boxes": hidden.bare_boxes, "--blur": hidden.with_blur}


def main(data: Path) -> None:
    print("| Sequence | Method | People hidden | Heads hidden | Picture hidden |")
    print("|---|---|---|---|---|")
    for name in mot.FRAMES_PER_SECOND:
        for title, method in METHODS.items():
            cells = [f"{share:.1%}" for share in hidden.shares(data / "video/mot" / name, method)]
            print(f"| {name} | {title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
