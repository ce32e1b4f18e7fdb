"""river behind ZeroMQ, as its users glue it together. It keeps nothing on disk, which favours it."""

import sys
from collections import defaultdict
from typing import Any

import msgpack
import numpy as np
import zmq
from river.proba import Gaussian


def serve(port: int) -> None:
    context = zmq.Context()
    commands, pushes = context.socket(zmq.ROUTER), context.socket(zmq.PULL)
    commands.bind(f"tcp://127.0.0.1:{port}")
    pushes.bind(f"tcp://127.0.0.1:{port + 1}")
    streams: dict[str, Any] = defaultdict(Gaussian)
    print("ready", flush=True)
    while True:
        peer, header, *arrays = commands.recv_multipart()
        request = msgpack.unpackb(header)
        if arrays:
            updates = [streams[name].update for name in request["names"]]
            codes, values = np.frombuffer(arrays[0], np.uint16).tolist(), np.frombuffer(arrays[1]).tolist()
            for code, value in zip(codes, values, strict=True):
                updates[code](value)
        else:  # Told how many messages to expect, it needs no poll between them.
            receive, unpack = pushes.recv, msgpack.unpackb
            for _ in range(request["expect"]):
                name, value = unpack(receive())
                streams[name].update(value)
        commands.send_multipart([peer, b""])


if __name__ == "__main__":
    serve(int(sys.argv[1]))
