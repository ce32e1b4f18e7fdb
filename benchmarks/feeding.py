"""Importing files."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from . import servers
from .measure import Row, benchmark, check, generator, stream_codes, stream_names

ROWS = 10_000_000
# Run in a process of its own, which prints its peak memory. That of a forked child would count this one's too.
_PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"
_OURS = f"{_PEAK}\nfrom conjugated.cli import main; main()"
_PANDAS = """
import sys, time, pandas
start = time.perf_counter()
pandas.read_csv(sys.argv[1]).groupby("sensor").value.agg(["mean", "var"])
print(time.perf_counter() - start)
"""


def _last_number(*arguments: str) -> float:
    return float(subprocess.run([sys.executable, "-c", *arguments], check=True, capture_output=True).stdout.split()[-1])


@benchmark
def importing() -> Iterator[Row]:
    names = pa.array(stream_names(1000)).take(stream_codes(1000, ROWS))
    values = generator.normal(100, 15, ROWS)
    for shape, numbers in (("two decimals", values.round(2)), ("17 digits", values)):
        with servers.scratch() as folder, servers.product() as ours, ours.client() as client:
            file = str(Path(folder, "rows.csv"))
            pyarrow.csv.write_csv(
                pa.table({"sensor": names, "value": numbers}), file, pyarrow.csv.WriteOptions(quoting_style="none")
            )
            start = time.perf_counter()
            peak = _last_number(
                _OURS, "import", file, "--value", "value", "--stream-column", "sensor", "--endpoint", client.endpoint
            )
            took = time.perf_counter() - start
            check(client.status()["observations"], ROWS)
            work = f"`import` of 10 million rows, {shape}, start to exit"
            yield Row(work, "s", took, "pandas, once imported", _last_number(_PANDAS, file), at_most=1)
            yield Row("its peak memory", "MB", peak / 1000, at_most=500)
