"""Observes in every request. Its client is made before gunicorn forks."""

import asyncio
import os

from conjugated_client import AsyncClient, Client

IS_ASYNC = os.environ["FLAVOUR"] == "asyncio"
client = (AsyncClient if IS_ASYNC else Client)(when_full="drop", buffer=2000)


async def work():
    for _ in range(10):
        observed = client.observe("requests", 1.0)
        if IS_ASYNC:
            await observed


def application(environ, start_response):
    if environ["PATH_INFO"] == "/work":
        asyncio.run(work())
    start_response("200 OK", [])
    return [f"{os.getpid()} {client.dropped}".encode()]
