"""Every test in this folder runs with the blocking client, with the asyncio one, and against a cluster."""

import asyncio
import inspect
import os
import threading

import pytest

from conjugated_client import AsyncClient

_loops = threading.local()


def _run(awaitable):
    if getattr(_loops, "pid", None) != os.getpid():
        _loops.pid, _loops.loop = os.getpid(), asyncio.new_event_loop()
    return _loops.loop.run_until_complete(awaitable)


def _iterate(generator):
    while True:
        try:
            yield _run(anext(generator))
        except StopAsyncIteration:
            return


class Awaiting:
    """An `AsyncClient` whose calls are awaited as they are made."""

    def __init__(self, *arguments, **options):
        self._client = AsyncClient(*arguments, **options)

    @property
    def sender(self):
        return self._client._core.sender

    def __getattr__(self, name):
        member = getattr(self._client, name)

        def call(*arguments, **options):
            result = member(*arguments, **options)
            return _iterate(result) if inspect.isasyncgen(result) else _run(result)

        return call if callable(member) else member

    def __enter__(self):
        _run(self._client.__aenter__())
        return self

    def __exit__(self, *exception):
        _run(self._client.__aexit__(*exception))


@pytest.fixture(autouse=True, params=["blocking", "asyncio", "cluster"])
def flavour(request, monkeypatch):
    if request.param == "cluster" and "soak" in request.fixturenames and not request.getfixturevalue("soak"):
        pytest.skip("runs with --soak")
    if request.param == "asyncio":
        monkeypatch.setattr("tests.harness.Client", Awaiting)
        monkeypatch.setattr("conjugated.embedding.Client", Awaiting)
    return request.param


@pytest.fixture
def daemon(flavour, request):
    if flavour != "cluster":
        yield request.getfixturevalue("daemon")
        return
    yield (cluster := request.getfixturevalue("shared_cluster"))
    with cluster.client() as client:
        client.delete(pattern="*")


@pytest.fixture
def client(flavour, request):
    if flavour != "cluster":
        yield request.getfixturevalue("client")
        return
    with request.getfixturevalue("daemon").client() as client:
        yield client


@pytest.fixture
def embed(flavour, embed, request):
    return request.getfixturevalue("daemon").client if flavour == "cluster" else embed


@pytest.fixture
def daemons(flavour, daemons, request):
    return request.getfixturevalue("clusters") if flavour == "cluster" else daemons
