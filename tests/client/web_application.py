"""Observes in every request. Its client is made before gunicorn forks."""

import os

from conjugated_client import Client

client = Client(when_full="drop", buffer=2000)


def application(environ, start_response):
    for _ in range(10 * (environ["PATH_INFO"] == "/work")):
        client.observe("requests", 1.0)
    start_response("200 OK", [])
    return [f"{os.getpid()} {client.dropped}".encode()]
