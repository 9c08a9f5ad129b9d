"""Interleaved timings, as Markdown tables and a chart."""

import statistics
from collections.abc import Callable, Mapping
from pathlib import Path

Timings = dict[str, list[float]]
"""Seconds per frame for each contender, in each round."""


def take_turns(contenders: Mapping[str, Callable[[], float]], rounds: int) -> Timings:
    timings: Timings = {name: [] for name in contenders}
    for run in contenders.values():
        run()  # Loads and warms up.
    for number in range(rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            timings[name].append(contenders[name]())
    return timings


def race(title: str, contenders: Mapping[str, Callable[[], float]], rounds: int) -> Timings:
    timings = take_turns(contenders, rounds)
    print(f"\n| {title} | ms | Range |\n|---|---|---|")
    for name, seconds in timings.items():
        print(f"| {name} | {spread([1000 * s for s in seconds])} |", flush=True)
    return timings


def ratio(timings: Timings, slower: str, faster: str) -> list[float]:
    """Round by round, since only neighbours in time share the machine's load."""
    return [a / b for a, b in zip(timings[slower], timings[faster], strict=True)]


def print_ratios(rows: list[tuple[str, list[float], float | None]]) -> None:
    print("\n| How many times as fast | Median | Range | Target |\n|---|---|---|---|")
    for name, ratios, target in rows:
        print(f"| {name} | {spread(ratios)} | {verdict(ratios, target)} |", flush=True)


def verdict(ratios: list[float], target: float | None) -> str:
    if target is None:
        return ""
    return f"{target:.3g}: {'met' if statistics.median(ratios) >= target else 'missed'}"


def write_chart(path: Path, panels: dict[str, Timings]) -> None:
    parts, y = [], 0
    for title, timings in panels.items():
        rates = {name: 1 / statistics.median(seconds) for name, seconds in timings.items()}
        y += 34
        parts.append(f'<text x="10" y="{y}" font-weight="bold">{title}, frames per second</text>')
        for name, rate in rates.items():
            y += 22
            width = 380 * rate / max(rates.values())
            colour = "#c8322b" if name.startswith("yolo-rocm") else "#8a8f98"
            parts += [
                f'<text x="290" y="{y}" text-anchor="end">{name}</text>',
                f'<rect x="298" y="{y - 13}" width="{width:.0f}" height="17" fill="{colour}"/>',
                f'<text x="{304 + width:.0f}" y="{y}">{rate:.1f}</text>',
            ]
    size = f'width="730" height="{y + 16}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    path.write_text("\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"]))


def spread(values: list[float]) -> str:
    """Two cells: the median and the range."""
    digits = 0 if min(values) >= 100 else 1 if min(values) >= 10 else 2
    low, middle, high = (f"{f(values):.{digits}f}" for f in (min, statistics.median, max))
    return f"{middle} | {low} to {high}"
