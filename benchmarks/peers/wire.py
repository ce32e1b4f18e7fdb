"""Bare ZeroMQ: receives each message, looks at nothing, and acknowledges it."""

import sys

import zmq


def serve(port: int) -> None:
    commands = zmq.Context().socket(zmq.ROUTER)
    commands.bind(f"tcp://127.0.0.1:{port}")
    print("ready", flush=True)
    while True:
        commands.send_multipart([commands.recv_multipart(copy=False)[0], b""])


if __name__ == "__main__":
    serve(int(sys.argv[1]))
