"""Feeding and reading the peers, as well as their users could."""

import struct
from collections.abc import Sequence
from typing import Any

import msgpack
import numpy as np
import redis
import zmq

from conjugated_client.batches import ARRAY_VALUES

BATCH = ARRAY_VALUES
IN_FLIGHT = 4

# Welford's update, many streams a call, with count, mean and squares packed into one short string.
WELFORD = """
local values = ARGV[1]
for i, key in ipairs(KEYS) do
    local value = struct.unpack('<d', values, 8 * i - 7)
    local count, mean, squares = 0, 0, 0
    local held = redis.call('GET', key)
    if held then count, mean, squares = struct.unpack('<ddd', held) end
    count = count + 1
    local gap = value - mean
    mean = mean + gap / count
    redis.call('SET', key, struct.pack('<ddd', count, mean, squares + gap * (value - mean)))
end
"""


def connect(kind: int, port: int) -> Any:
    socket: Any = zmq.Context.instance().socket(kind)
    socket.linger, socket.rcvtimeo, socket.sndtimeo = 0, 120_000, 120_000
    socket.connect(f"tcp://127.0.0.1:{port}")
    return socket


def send_arrays(dealer: Any, names: Sequence[str], codes: Any, values: Any) -> None:
    """To the river daemon or the bare socket, in the same batches as the product's. `codes` is uint16."""
    header, owed = msgpack.packb({"names": names}), 0
    for start in range(0, len(values), BATCH):
        if owed == IN_FLIGHT:
            dealer.recv()
            owed -= 1
        dealer.send_multipart([header, codes[start : start + BATCH], values[start : start + BATCH]], copy=False)
        owed += 1
    for _ in range(owed):
        dealer.recv()


def push_each(push: Any, names: Sequence[str], values: Sequence[float]) -> None:
    send, pack = push.send, msgpack.Packer().pack
    for pair in zip(names, values, strict=True):
        send(pack(pair))


def send_each_to_river(dealer: Any, push: Any, names: Sequence[str], values: Sequence[float]) -> None:
    dealer.send(msgpack.packb({"expect": len(values)}))
    push_each(push, names, values)
    dealer.recv()


def send_to_redis(server: redis.Redis, names: Sequence[str], values: Any) -> None:
    script, keys_a_call = server.script_load(WELFORD), 1000
    pipeline = server.pipeline(transaction=False)
    for call, start in enumerate(range(0, len(values), keys_a_call), 1):
        keys = names[start : start + keys_a_call]
        pipeline.evalsha(str(script), len(keys), *keys, np.asarray(values[start : start + keys_a_call]).tobytes())
        if call % 32 == 0:
            pipeline.execute()
    pipeline.execute()


def read_from_redis(server: Any, names: Sequence[str]) -> dict[str, Any]:
    count, mean, squares = np.frombuffer(b"".join(server.mget(names))).reshape(-1, 3).T
    return {"stream": names, "mean": mean, "variance": squares / count}


def redis_count(server: Any, name: str) -> float:
    return float(struct.unpack("<ddd", server.get(name))[0])
