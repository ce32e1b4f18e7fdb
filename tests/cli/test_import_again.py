"""Importing a file that was imported before: grown, copied, shortened, edited or replaced."""

import hashlib
import io
import itertools
import random
import subprocess
import threading

import pandas as pd
import pytest
from pytest import approx

from conjugated_client import Client
from conjugated_client.calls import giving
from conjugated_client.outbox import Entry
from conjugated_client.protocol.messages import FINISHED, BeginImport, Flush, ObserveMany
from tests.cli.importer import HEADER, START, Importer, dying_after, rows, totals, totals_of
from tests.harness import COMMAND, counts


@pytest.fixture
def run(client, tmp_path):
    return Importer(tmp_path, client.endpoint)


def test_a_file_that_grew_counts_only_its_new_rows(run, client):
    assert run(HEADER + rows(0, 1000)).exit_code == 0
    outcome = run(HEADER + rows(0, 1001))
    assert totals(client) == (1001, 500_500)
    assert (outcome.exit_code, outcome.output) == (0, "1 observations taken, 0 refused\n")
    outcome = run()
    assert (outcome.exit_code, "already imported" in outcome.stderr) == (1, True)
    assert run(HEADER + rows(0, 1005), name="renamed").stdout == "4 observations taken, 0 refused\n"
    assert run(None, "--again", name="renamed").exit_code == 0
    assert run(HEADER + rows(0, 1007), name="renamed").exit_code == 0
    assert totals(client) == totals_of(range(1005), range(1007))


def test_rows_above_a_total_and_behind_a_lone_header(run, client):
    assert run(HEADER).exit_code == 0
    for last in (3, 5, 9):
        outcome = run(HEADER + rows(0, last) + f"\nTotal,,{sum(range(last))}\n")
        assert outcome.stderr == f"line {last + 3}: it is a total, not an observation\n"
    assert (counts(client), totals(client)) == ({"a": 9}, (9, 36))


def test_new_rows_keep_their_lines_and_what_the_old_rows_decided(run, client):
    client.create("a", "normal", half_life="1000d")
    old = 'time;sensor;reading\n25/03/2024;a;0,5\n25/03/2024;"b\nc";red\n'
    assert run(old, "--time", "time").exit_code == 0
    outcome = run(old + '01/04/2024;a;1.234\n01/04/2024;"b\nc";7\n01/04/2024;a;oops\n', "--time", "time")
    assert outcome.stderr.splitlines()[1:] == ["line 8: 'oops' is not a number"]
    (part,) = client.summary("a")["parts"]
    assert (part["time"], part["mean"]) == (pd.Timestamp("2024-04-01").timestamp(), approx(617, rel=0.01))
    assert client.mle("b\nc") == {"red": 0.5, "7": 0.5}


def test_until_may_move_later_but_not_earlier(run, client):
    def until(last, seconds):
        return run(HEADER + rows(0, last), "--time", "time", *(["--until", str(START + seconds)] if seconds else []))

    assert until(100, 40).stdout == "40 observations taken, 0 refused, 60 skipped by --until\n"
    assert until(100, 70).stdout == "30 observations taken, 0 refused, 30 skipped by --until\n"
    assert "cannot move earlier" in until(120, 50).stderr
    assert until(120, 110).exit_code == 0
    assert totals(client) == totals_of(range(110))
    assert until(130, None).exit_code == 0
    assert totals(client) == totals_of(range(130))


def test_a_parquet_file_that_is_written_anew_with_more_rows(run, client):
    def parquet(readings, **options):
        times = pd.date_range("2024-01-01", periods=len(readings), freq="s")
        unused = {"time": times, "note": None, "span": pd.interval_range(0, len(readings))}
        return pd.DataFrame({"sensor": "a", "reading": readings, **unused}).to_parquet(**options)

    assert run(parquet(range(1000))).exit_code == 0
    longer = [float(number) for number in range(1500)]
    assert run(parquet(longer, row_group_size=300, compression="zstd")).stdout == "500 observations taken, 0 refused\n"
    assert "shorter copy" in run(parquet(range(700))).stderr
    longer[800] = -1
    assert "edited" in run(parquet([*longer, 1500])).stderr
    assert run(None, "--from-line", "1501").exit_code == 0
    assert totals(client) == totals_of(range(1501))


@pytest.mark.parametrize("name", ["rotated", "day-{}"])
@pytest.mark.parametrize(("common", "own"), [(0, 3), (0, 1000), (2, 5), (100, 900)])
def test_files_that_only_open_alike_all_count(run, client, name, common, own):
    days = [range(day * 10_000, day * 10_000 + own) for day in (1, 2, 3)]
    for day in days:
        assert run(HEADER + rows(0, common) + rows(day.start, day.stop), name=name.format(day.start)).exit_code == 0
    assert totals(client) == totals_of(*days, *[range(common)] * 3)


@pytest.mark.parametrize("size", [100, 5000])
def test_rotated_logs_of_bare_coin_flips_all_count(run, client, size):
    dice = random.Random(size)
    for _ in range(10):
        assert run("sensor,reading\n" + "".join(f"a,{dice.randrange(2)}\n" for _ in range(size))).exit_code == 0
    assert counts(client) == {"a": 10 * size}


EDITS = {
    "first": lambda lines: ["1,a,-1\n", *lines[1:]],
    "middle": lambda lines: [*lines[:500], lines[500].replace(",a,", ",b,"), *lines[501:]],
    "last": lambda lines: [*lines[:-1], "1,a,-1\n"],
    "inserted": lambda lines: [*lines[:10], "1,a,-1\n", *lines[10:]],
    "removed": lambda lines: [*lines[:10], *lines[11:]],
}


@pytest.mark.parametrize("name", ["log", "copy"])
@pytest.mark.parametrize("period", [1000, 7], ids=["distinct", "repeating"])
def test_an_edited_file_stops_before_anything_is_sent(run, client, name, period):
    lines = list(itertools.islice(itertools.cycle(rows(0, period).splitlines(keepends=True)), 1000))
    assert run(HEADER + "".join(lines)).exit_code == 0
    for edit, more in itertools.product(EDITS, ["", rows(2000, 2300)]):
        outcome = run(HEADER + "".join(EDITS[edit](lines)) + more, name=name)
        assert (edit, outcome.exit_code, "--again" in outcome.stderr) == (edit, 1, True)
    assert counts(client) == {"a": 1000}


def test_shorter_copies_and_rolling_exports_are_not_counted_twice(run, client):
    assert run(HEADER + rows(0, 1000)).exit_code == 0
    for last in (1, 10, 999):
        assert "shorter copy" in run(HEADER + rows(0, last), name="backup").stderr
    assert "already imported" in run((HEADER + rows(0, 1000)).replace("\n", "\r\n"), name="windows").stderr
    outcome = run(HEADER + rows(200, 1200))
    assert ("imported to line 1001" in outcome.stderr, "--from-line" in outcome.stderr) == (True, True)
    assert run(None, "--from-line", "802").exit_code == 0
    assert run(HEADER + rows(200, 1300)).exit_code == 0
    assert totals(client) == totals_of(range(1300))


def test_a_file_that_another_program_saved_again_is_not_counted_twice(run, client):
    assert run(HEADER + rows(0, 50)).exit_code == 0
    longer = pd.read_csv(io.StringIO(HEADER + rows(0, 51)))
    for saved in (
        longer.to_csv(index=False, sep=";", quoting=1),
        longer.astype({"reading": float}).to_csv(index=False),
    ):
        assert "--from-line" in run(saved).stderr
    assert counts(client) == {"a": 50}


def readings(size, digits=3):
    dice = random.Random(size)
    return [f"{START + number},a,{dice.gauss(20, 3):.{digits}f}\n" for number in range(size)]


ORDERS = {
    "reversed": lambda lines: lines[::-1],
    "sorted": lambda lines: sorted(lines, key=lambda line: line.split(",")[-1]),
}


@pytest.mark.parametrize("size", [5, 1000, 250_000])
def test_a_file_in_another_order_is_not_counted_twice(run, client, size):
    lines = readings(size + size // 5)
    assert run(HEADER + "".join(lines[:size])).exit_code == 0
    for order, name in itertools.product(ORDERS, ["log", "copy"]):
        outcome = run(HEADER + "".join(ORDERS[order](lines[:size])), name=name)
        assert (order, name, outcome.exit_code, "--again" in outcome.stderr) == (order, name, 1, True)
    assert "many rows of one" in run(HEADER + "".join(ORDERS["sorted"](lines))).stderr
    assert "many rows of one" in run(HEADER + "".join(ORDERS["reversed"](lines)), name="newest-first").stderr
    assert counts(client) == {"a": size}


@pytest.mark.parametrize("size", [1000, 200_000])
def test_sorted_values_that_repeat_are_not_counted_twice(run, client, size):
    lines = [line.partition(",")[2] for line in readings(size, digits=0)]
    assert run("sensor,reading\n" + "".join(lines)).exit_code == 0
    assert "another order" in run("sensor,reading\n" + "".join(sorted(lines))[:-1], name="copy").stderr
    others = [line.partition(",")[2] for line in readings(size + 1, digits=0)[:size]]
    assert run("sensor,reading\n" + "".join(others)).exit_code == 0
    assert counts(client) == {"a": 2 * size}


def test_the_same_import_spelled_differently_counts_once(client, tmp_path):
    run = Importer(tmp_path, client.endpoint, columns=[])
    content = HEADER + rows(0, 10)
    for first, second in [
        ("--stream=w --value=time --value=reading", "--stream=w --value=reading --value=time"),
        ("--stream=s --value=reading", "--stream=s --value=READING"),
        ("--stream-column=sensor --value=reading", "--stream-column=Sensor --value=Reading"),
    ]:
        assert run(content, *first.split()).exit_code == 0
        assert "already imported" in run(content, *second.split()).stderr
    assert run(content, "--stream=x", "--value=time", "--value=time").exit_code == 2
    assert counts(client) == {"w.time": 10, "w.reading": 10, "s": 10, "a": 10}


def test_columns_that_differ_only_in_case_are_different_imports(client, tmp_path):
    run = Importer(tmp_path, client.endpoint, columns=["--stream", "a"])
    assert [run("v,V\n1,10\n2,20\n", "--value", column).exit_code for column in "vVv"] == [0, 0, 1]
    assert totals(client) == (4, 33)


@pytest.mark.parametrize("prefix", ["--stream=a", "--stream-column=sensor"])
def test_each_column_of_a_wide_table_counts_once_whichever_others_go_with_it(client, tmp_path, prefix):
    run = Importer(tmp_path, client.endpoint, columns=[prefix])
    for last, columns in [(10, "xy"), (20, "xz"), (20, "zyx"), (30, "yz")]:
        content = "sensor,x,y,z\n" + "".join(f"a,{number},{number},{number}\n" for number in range(last))
        assert run(content, *(f"--value={column}" for column in columns)).exit_code == 0
        assert [totals(client, f"a.{column}") for column in columns] == [totals_of(range(last))] * len(columns)
    assert totals(client, "a.x") == totals_of(range(20))


@pytest.mark.parametrize(("size", "share"), [(3000, 0.002), (3000, 0.01), (300, 0.03)])
def test_rotated_logs_of_rare_flags_all_count(client, tmp_path, size, share):
    run = Importer(tmp_path, client.endpoint, columns=["--value", "failed", "--stream", "a"])
    dice = random.Random(3)
    for _ in range(6):
        lines = ["true\n" if dice.random() < share else "false\n" for _ in range(size)]
        assert run("failed\n" + "".join(lines)).exit_code == 0
    assert "edited" in run("failed\nno!!!\n" + "".join(lines[1:])).stderr
    assert counts(client) == {"a": 6 * size}


def test_a_rotated_log_that_has_had_no_event_yet_is_no_shorter_copy(run, client):
    quiet = "sensor,reading\n" + "a,false\n" * 500
    assert run(quiet + "a,false\n" * 100 + "a,true\n").exit_code == 0
    assert "shorter copy" in run(quiet, name="copy").stderr
    assert run(quiet).exit_code == 0
    assert counts(client) == {"a": 1101}


def test_a_large_file_grows_and_an_edit_in_its_middle_is_noticed(run, client):
    content = HEADER + rows(0, 300_000)
    assert run(content).exit_code == 0
    assert "edited" in run(content.replace(",a,150000\n", ",a,150001\n")).stderr
    assert "edited" in run(HEADER + rows(100_000, 400_000)).stderr
    assert run(content + "1,a,x\n" + rows(300_000, 300_001)).stderr == "line 300002: 'x' is not a number\n"
    assert totals(client) == totals_of(range(300_001))


def test_a_line_that_stopped_an_import_may_be_corrected(run, client):
    content = HEADER + rows(0, 150_000)
    assert "were sent before that" in run(content + "1,A,150000\n").stderr
    assert run(content + "1,a,150000\n").exit_code == 0
    assert totals(client) == totals_of(range(150_001))


@pytest.mark.parametrize("kind", ["daemons", "clusters"])
def test_growth_around_interruptions_and_restarts(request, kind, tmp_path):
    daemon = request.getfixturevalue(kind)().start()
    run = Importer(tmp_path, daemon.endpoint)

    def content(last):
        return HEADER + "".join(f"{START + number},s{number % 5},{number}\n" for number in range(last))

    def interrupted(text, batches):
        (tmp_path / "log").write_text(text)
        assert subprocess.run([*dying_after(batches), *run.arguments()]).returncode == 9

    interrupted(content(250_000), 2)
    with daemon.client() as client:
        assert 0 < sum(counts(client).values()) < 250_000
    assert run(content(260_000)[:-3]).exit_code == 0
    interrupted(content(400_000), 1)
    daemon.restart()
    assert run(content(400_005)).exit_code == 0
    with daemon.client() as client:
        for sensor in range(5):
            assert totals(client, f"s{sensor}") == totals_of(range(sensor, 400_005, 5))


def test_a_run_that_stops_early_does_not_disown_what_an_interrupted_one_sent(daemon, tmp_path):
    run = Importer(tmp_path, daemon.endpoint)
    (tmp_path / "log").write_text(HEADER + "1,A,0\n" + rows(0, 250_000))
    assert subprocess.run([*dying_after(2), *run.arguments("--exact-names")]).returncode == 9
    assert "--exact-names" in run().stderr
    assert run(None, "--exact-names").exit_code == 0
    with daemon.client() as client:
        assert totals(client) == totals_of(range(250_000))


def test_imports_at_once_of_a_file_that_grows_meanwhile(daemons, tmp_path):
    daemon = daemons().start()  # The shared one remembers these rows from another test.
    run, file, done = Importer(tmp_path, daemon.endpoint), tmp_path / "log", threading.Event()
    file.write_text(HEADER + rows(0, 200_000))
    last = 200_000

    def append():
        nonlocal last
        with file.open("ab", buffering=0) as log:
            while not done.wait(0.002):
                line = rows(last, last + 1).encode()
                log.write(line[:-3])
                done.wait(0.002)
                log.write(line[-3:])
                last += 1

    writer = threading.Thread(target=append)
    writer.start()
    try:
        for _ in range(2):
            for process in [subprocess.Popen([*COMMAND, *run.arguments()], stderr=subprocess.PIPE) for _ in range(3)]:
                assert b"Traceback" not in process.communicate()[1]
    finally:
        done.set()
        writer.join()
    run()
    with daemon.client() as client:
        assert totals(client) == totals_of(range(last))


def test_the_oldest_file_is_forgotten_past_the_limit(embed, tmp_path):
    with embed("[limits]\nproducers = 3") as client:
        run = Importer(tmp_path, client.endpoint)
        for day in range(4):
            assert run(HEADER + rows(day * 100, day * 100 + 10), name=str(day)).exit_code == 0
        assert [run(name=str(day)).exit_code for day in (3, 2, 1, 0)] == [1, 1, 1, 0]


@pytest.mark.parametrize("finished", [False, True])
def test_an_import_by_the_first_release_is_recognised(run, client, finished):
    """It numbered each 2 MiB of a file 1, 4, 7 and so on, under a fingerprint of the size and the two ends."""
    content = (HEADER + rows(0, 150_000)).encode()
    identity = len(content), 1 << 21, 1 << 17, ["reading"], None, "sensor", None
    fingerprint = hashlib.sha256(repr(identity).encode() + content[: 1 << 20] + content[-(1 << 20) :]).hexdigest()[:32]
    in_first_block = content[: 1 << 21].count(b"\n") - 1
    with Client(client.endpoint) as old:
        old.sender.adopt(client.perform(BeginImport(fingerprint), giving(tuple[str, int]))[0])
        old.sender.add_numbered(Entry.of(ObserveMany("a", [float(each) for each in range(in_first_block)])), 1)
        if finished:
            old.sender.add_numbered(Entry.of(ObserveMany("a", list(range(in_first_block, 150_000)))), 4)
            old.sender.add_numbered(Entry.of(Flush()), FINISHED)
    assert ("already imported" in run(content).stderr) == finished
    assert totals(client) == totals_of(range(150_000))
    assert run(content + rows(150_000, 150_001).encode()).stdout == "1 observations taken, 0 refused\n"
