"""Changes found and false alarms on labelled public series. Run it with the folder that holds them."""

import csv
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import conjugated
from conjugated_client import Client

DETECTORS = ("page_hinkley", "adwin")
SETTINGS = "".join(f'[[changes]]\nmatch = "{name}.*"\ndetector = "{name}"\n' for name in DETECTORS)
GRACE = 60  # A detector needs some values after a change to be sure of it.


def alarms(client: Client, stream: str, values: list[float]) -> list[int]:
    """The positions at which the daemon notices changes."""
    found, events = [], client.status()["alert_events"]
    for position, value in enumerate(values):
        client.observe(stream, float(value))
        if (after := client.status()["alert_events"]) > events:
            found.append(position)
        events = after
    return found


def series(folder: Path) -> Iterator[tuple[str, list[float], list[range]]]:
    """With the stretches in which an alarm is right."""
    annotations = json.loads((folder / "annotations.json").read_text())
    for name in ("quality_control_2", "quality_control_3", "quality_control_5", "well_log"):
        marks = list(annotations[name].values())
        agreed: list[int] = []  # Where most annotators put a change, to within five values.
        for mark in sorted(mark for own in marks for mark in own):
            votes = sum(any(abs(other - mark) <= 5 for other in own) for own in marks)
            if 2 * votes > len(marks) and not (agreed and mark - agreed[-1] <= 5):
                agreed.append(mark)
        values = json.loads((folder / f"{name}.json").read_text())["series"][0]["raw"]
        yield name, values, [range(mark, mark + GRACE) for mark in agreed]
    for key, windows in json.loads((folder / "combined_windows.json").read_text()).items():
        if (path := folder / Path(key).name).exists():
            times, texts = zip(*list(csv.reader(path.read_text().splitlines()))[1:], strict=True)
            yield (
                path.stem,
                list(map(float, texts)),
                [range(times.index(a[:19]), times.index(b[:19]) + 1) for a, b in windows],
            )


def score(found: list[int], stretches: list[range]) -> str:
    unused, hits = list(found), 0
    for stretch in stretches:  # One alarm accounts for one change at most.
        if inside := [position for position in unused if position in stretch]:
            unused.remove(inside[0])
            hits += 1
    return f"{hits} found, {sum(not any(position in stretch for stretch in stretches) for position in found)} false"


if __name__ == "__main__":
    print(f"| series | values | labelled | {' | '.join(DETECTORS)} |\n|---|---|---|---|---|")
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as settings:
        print(SETTINGS, file=settings, flush=True)
        with conjugated.embedded(config=settings.name) as watched:
            for title, numbers, labelled in series(Path(sys.argv[1])):
                scores = (score(alarms(watched, f"{each}.{title}", numbers), labelled) for each in DETECTORS)
                print(f"| {title} | {len(numbers):,} | {len(labelled)} | {' | '.join(scores)} |")
