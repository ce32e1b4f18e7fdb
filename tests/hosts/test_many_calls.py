"""Thousands of calls at once on one client, and time-outs that bound the whole of each."""

import asyncio
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zmq

from conjugated_client import AsyncClient, OverLimit, Unavailable
from tests.harness import counts, patched

NAMES = [f"s{number}" for number in range(50)]


def descriptors():
    return len(os.listdir("/dev/fd"))


def test_thousands_of_concurrent_calls_each_get_their_own_answer_without_a_socket_or_thread_each(daemon):
    async def main():
        async with AsyncClient(daemon.endpoint) as client:
            await client.observe_many(NAMES * 2, [*range(50), *range(2, 52)])  # Stream n has the mean n + 1.
            await client.flush()
            before = descriptors(), threading.active_count()
            queries = [client.query(NAMES[number % 50]) for number in range(5000)]
            tables = [client.table([NAMES[number % 50]], ["mle"]) for number in range(1000)]
            creations = [client.create(f"new{number % 100}", "poisson") for number in range(200)]
            answers = await asyncio.gather(*queries, *tables, *creations)
            assert descriptors() - before[0] < 10
            assert threading.active_count() <= before[1]
            await client.observe("later", 1.0)
            return answers

    answers = asyncio.run(main())
    assert [estimate.mle["mean"] for estimate in answers[:5000]] == list(range(1, 51)) * 100
    assert [table["mle.mean"][0] for table in answers[5000:6000]] == list(range(1, 51)) * 20
    assert answers[6000:] == [True] * 100 + [False] * 100


def test_slow_reads_that_the_daemon_turns_away_are_all_answered_in_the_end(daemons):
    daemon = daemons(command=patched("from conjugated.service import lanes; lanes.MOST_IN_A_LANE = 3")).start()

    async def main():
        async with AsyncClient(daemon.endpoint) as client:
            await client.observe_many(["a", "b"] * 2, [True, False, False, False])
            return await asyncio.gather(*(client.table("*", ["count"]) for _ in range(100)))

    assert asyncio.run(main()) == [{"stream": ["a", "b"], "count": [2, 2]}] * 100


def test_reads_with_large_replies_are_all_answered(daemon):
    """Together they are far more than the daemon keeps for one peer."""

    async def draws(client):
        return len((await client.sample("x", 1_000_000))["mean"])

    async def main():
        async with AsyncClient(daemon.endpoint, timeout=60) as client:
            await client.observe_many("x", [1.0, 2.0, 4.0, 8.0])
            return await asyncio.gather(*(draws(client) for _ in range(12)))

    assert asyncio.run(main()) == [1_000_000] * 12


def test_several_event_loops_share_a_client_and_cancelled_calls_disturb_none(daemon):
    client = AsyncClient(daemon.endpoint)

    async def work(name):
        for sent in range(1, 51):
            await client.observe(name, 1.0)
            cancelled = [asyncio.ensure_future(call) for call in (client.status(), client.flush(), client.table())]
            await asyncio.sleep(0)
            for task in cancelled:
                task.cancel()
            assert (await client.query(name)).count == sent

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda name: asyncio.run(work(name)), "abcdef"))
    asyncio.run(client.close())


def test_hundreds_of_threads_need_no_socket_each(daemon):
    together = threading.Barrier(400)

    def read(number):
        together.wait()
        return client.mle(NAMES[number % 50])["mean"]

    with daemon.client() as client, ThreadPoolExecutor(400) as threads:
        client.observe_many(NAMES, np.arange(50.0))
        client.flush()
        before = descriptors()
        daemon.process.send_signal(signal.SIGSTOP)  # So that all wait at once.
        try:
            means = threads.map(read, range(400))
            time.sleep(0.3)
        finally:
            daemon.process.send_signal(signal.SIGCONT)
        assert list(means) == list(range(50)) * 8
        assert descriptors() - before < 40


def test_the_time_outs_of_concurrent_calls_do_not_add_up(daemons):
    async def main():
        client = AsyncClient(daemons().endpoint, timeout=1)
        calls = [client.create(f"s{number}", "normal") for number in range(640)]
        calls += [client.mle("x") for _ in range(640)]
        return await asyncio.gather(*calls, return_exceptions=True)

    start = time.monotonic()
    errors = asyncio.run(main())
    assert time.monotonic() - start < 5  # In turns of 64, they took ten seconds.
    assert [(type(error), error.queued) for error in errors] == [(Unavailable, False)] * 1280


SLOW_TO_OBSERVE = """
import time
from conjugated.service.operations import observing
ingest = observing.ingest
observing.ingest = lambda *arguments: (time.sleep(0.2), ingest(*arguments))
"""


def test_one_time_out_bounds_all_batches_of_a_large_call(daemons):
    daemon = daemons(command=patched(SLOW_TO_OBSERVE)).start()
    with daemon.client(timeout=1, buffer=1000) as client:
        with pytest.raises(Unavailable) as error:
            client.observe_many("x", np.ones(30_000))  # Each batch comes in time, but all would take six seconds.
        client.sender.timeout = 30
        assert counts(client) == {"x": error.value.taken}


READS_UNDER_A_TIMER = """
from conjugated_client import Client, Unavailable
client = Client(ENDPOINT, timeout=0.5)
client.status(), client.status()
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
os.kill(int(ARGUMENTS[0]), signal.SIGSTOP)
time.sleep(0.1)
try:
    client.status()
except Unavailable:
    print("unavailable")
signal.setitimer(signal.ITIMER_REAL, 0)
"""


def test_frequent_signals_do_not_put_off_a_time_out(daemon, program):
    try:
        assert program(READS_UNDER_A_TIMER, daemon.process.pid, seconds=20) == ["unavailable"]
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def test_a_subscription_prefix_past_the_limit_is_refused_by_name(daemons):
    daemon = daemons().start()
    subscriber = daemon.plain(zmq.SUB).socket
    for number in range(256):
        subscriber.subscribe(f"s{number:03}")
        while subscriber.recv_multipart()[0] != b"s%03d\0" % number:
            continue
    with daemon.client(timeout=5) as client:
        client.observe("s000", 1.0)
        with pytest.raises(OverLimit, match="256 different subscription prefixes"):
            next(client.subscribe("other"))
        assert next(client.subscribe("s000")).count == 1
