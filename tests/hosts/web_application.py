"""Observes in every request, and never flushes. It answers with its worker's process id."""

import os

from conjugated_client import Client

client = Client()
client.create("requests", "normal")  # Under --preload, the client is at work before the fork.


def application(environ, start_response):
    if environ["PATH_INFO"] == "/read":
        client.query("requests")
    for _ in range(10):
        client.observe("requests", 1.0)
    start_response("200 OK", [])
    return [str(os.getpid()).encode()]
