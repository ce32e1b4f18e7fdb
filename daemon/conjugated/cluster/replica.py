"""One daemon's replica of a partition: it follows the log, answers reads, and takes snapshots.

`PartitionState` holds the data, and this module does the I/O around it. A replica usually hears of a new record from
the daemon that appended it, in a notice that carries the record itself. Notices may be lost or come out of order, so
the replica fetches whatever it lacks from the log. If the log has been trimmed past it, it loads a snapshot.

Two kinds of failure are handled here as well:

- A record raises an exception, and may have been applied in part. The state is thrown away and rebuilt from the
  snapshot and the log, and `faults` decides whether to try that record again.
- NATS loses the end of the log and gives the same positions to new records, so that the log is *rewound*. The replica
  may then have the only copy of the lost records, and saves them by storing a snapshot.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from conjugated_client.protocol.errors import ConjugatedError, Unavailable

from ..budget import Budget
from ..config import Config
from ..logs import log
from ..service.codec import failure, success
from ..service.engine import Right
from .chunks import HEADER_BYTES
from .faults import Faults
from .log import Log, LogFull, unpack_notice
from .members import Members
from .partition_state import PartitionState
from .records import AnyQuestion, Barrier, Changed, Gather, Read

# Requests to JetStream are sent so many at a time, so that their round trips overlap.
CONCURRENT_REQUESTS = 32
# A record may be applied before its notice arrives, so the results of this many positions are kept for late notices.
KEPT_RESULTS = 4096

# A snapshot is due when the log since the last one has too many records or too many bytes to replay quickly. Both
# limits grow with the snapshot's size, so that a large partition does not spend its time writing snapshots.
SNAPSHOT_RECORDS = 5000
SNAPSHOT_BYTES_PER_RECORD = 4096
SNAPSHOT_LOG_BYTES = 8 << 20
LOG_BYTES_PER_SNAPSHOT_BYTE = 3


def run_on_worker(compute: Callable[[], Any], respond: Callable[[Any], None]) -> None:
    """Run `compute` on a worker thread, and then pass its result to `respond` on the cluster thread."""
    future = asyncio.get_running_loop().run_in_executor(None, compute)
    future.add_done_callback(lambda done: respond(done.result()))


class _Applied(NamedTuple):
    """What was applied at one position of the log."""

    chunk_header: bytes  # It holds a random id, and so tells this chunk from another at the same position.
    result: bytes | None


class Replica:
    """A partition's state, kept up to date with its log. `state` is replaced on a rebuild, so do not keep it."""

    def __init__(self, config: Config, budget: Budget, members: Members, partition_log: Log) -> None:
        self._config = config
        self._budget = budget
        self._members = members
        self._faults = Faults(partition_log, members)
        self.log = partition_log
        self.state = self._new_state()
        self.ready = False  # Set by `maintenance`, once the replica has caught up and is listening.
        self.rewound = False  # NATS has lost records that this replica has, and no snapshot has saved them yet.

        self._apply_lock = asyncio.Lock()
        self._pending_chunks: dict[int, bytes] = {}  # Received or fetched but not yet applied, by position.
        self._applied: dict[int, _Applied] = {}
        self._rebuilding_until = 0  # The position at which the state was last thrown away.
        self._loaded_position = 0  # The position of the snapshot that the state was built from.

        self._barrier_lock = asyncio.Lock()
        self._barriers_finished = 0

        # The last snapshot that was loaded or stored here, and how much log has been applied since.
        self._snapshot_position = 0
        self._snapshot_bytes = 0
        self._bytes_since_snapshot = 0

    def _new_state(self, position: int = 0, snapshot: bytes | None = None) -> PartitionState:
        return PartitionState(self._config, self._budget, run_on_worker, self._members.now(), position, snapshot)

    @property
    def is_serving(self) -> bool:
        """Whether it is ready, and not in the middle of a rebuild."""
        return self.ready and self.state.position >= self._rebuilding_until

    # Following the log

    async def catch_up(self) -> None:
        """Apply all that the log holds now."""
        # Even if the log is whole, start from the newest snapshot, which may hold records that NATS has lost.
        if self.state.position == 0 and await self.log.snapshots.positions():
            async with self._apply_lock:
                await self._load_snapshot()
        extent = await self.log.extent()
        await self._advance(extent.last)

    async def on_notice(self, notice: bytes) -> bytes | None:
        """Apply the log up to a chunk that was just appended, and return the result of the record that it ends.

        Return None if it ends no record, or if this replica cannot confirm that it applied that very record.
        """
        position, chunk = unpack_notice(notice)
        if position > self.state.position:
            self._pending_chunks[position] = chunk
        await self._advance(position)
        self._pending_chunks.pop(position, None)

        applied = self._applied.get(position)
        if applied is None:  # It is too old, or came as part of a snapshot.
            return None
        if applied.chunk_header != chunk[:HEADER_BYTES]:
            # NATS has given this position out twice. Without a result, the sender appends its record again.
            if not self.rewound:
                log(logging.ERROR, "log_rewound", partition=self.log.partition, position=position)
            self.rewound = True
            return None
        return applied.result

    async def _advance(self, target: int) -> None:
        """Apply the log in order until the state has reached the position `target`."""
        async with self._apply_lock:
            while self.state.position < target:
                position = self.state.position + 1
                if position not in self._pending_chunks:
                    await self._fetch_ahead(position, target)
                chunk = self._pending_chunks.pop(position, None)
                if chunk is None:  # The log has been trimmed past this position.
                    await self._load_snapshot()
                else:
                    await self._apply(position, chunk)

    async def _fetch_ahead(self, first: int, target: int) -> None:
        end = min(first + CONCURRENT_REQUESTS, target + 1)
        missing = [position for position in range(first, end) if position not in self._pending_chunks]
        fetched = await asyncio.gather(*map(self.log.fetch, missing))
        for position, chunk in zip(missing, fetched, strict=True):
            if chunk is not None:
                self._pending_chunks[position] = chunk

    async def _apply(self, position: int, chunk: bytes) -> None:
        refusal = await self._faults.refusal(position)
        try:
            result = self.state.apply(chunk, refusal)
        except Exception as error:
            self._faults.add_failure(position, error)
            must_rebuild = True
        else:
            self._applied[position] = _Applied(chunk[:HEADER_BYTES], result)
            self._applied.pop(position - KEPT_RESULTS, None)
            self._bytes_since_snapshot += len(chunk)
            must_rebuild = self._contains_void_record()
        if must_rebuild:
            await self._rebuild(position)

    def _contains_void_record(self) -> bool:
        """Whether the record just applied makes void an earlier one that succeeded here, and must be taken out."""
        void = self.state.take_void()
        # A rebuild starts from the snapshot, so it could not take out a record that came before that.
        if void is None or void.position <= self._loaded_position:
            return False
        # If the `Void` was known beforehand, its record has been refused here too.
        return self._faults.add_void(void)

    async def _rebuild(self, position: int) -> None:
        """Go back to the newest snapshot, or to an empty state. `_advance` then replays the log from there."""
        self.state = self._new_state()
        self._rebuilding_until = position
        self._loaded_position = 0
        self._snapshot_position = 0
        self._bytes_since_snapshot = 0
        if await self.log.snapshots.positions():
            await self._load_snapshot()

    async def _load_snapshot(self) -> None:
        """Replace the state with the newest snapshot, which must be further on."""
        position = max(await self.log.snapshots.positions(), default=0)
        if position <= self.state.position:
            raise Unavailable(f"the log of partition {self.log.partition} lacks record {self.state.position + 1}")
        snapshot = await self.log.snapshots.load(position)
        self.state = self._new_state(position, snapshot)
        self._loaded_position = position
        self._pending_chunks = {at: chunk for at, chunk in self._pending_chunks.items() if at > position}
        self._applied = {}
        self._snapshot_position = position
        self._snapshot_bytes = len(snapshot)
        self._bytes_since_snapshot = 0

    # Answering reads

    async def barrier(self) -> None:
        """Wait until the state has every write that was acknowledged before this call.

        An empty record is appended and the log is applied up to it. Readers that wait together share one such record.
        """
        finished_on_arrival = self._barriers_finished
        async with self._barrier_lock:
            # The first barrier to finish may have begun before this call, but the second cannot have.
            if self._barriers_finished >= finished_on_arrival + 2:
                return
            try:
                notice = await self.log.append(Barrier())
                if await self.on_notice(notice) is None:
                    raise Unavailable(f"this daemon's copy of partition {self.log.partition} does not match its log")
            except LogFull:  # Reads must go on while writes are refused.
                await self.catch_up()
            self._barriers_finished += 1

    async def answer(self, question: AnyQuestion) -> bytes:
        """Answer a question, with a reply encoded as it would be for a client."""
        # Subscriptions poll often and can be a moment behind, so they are spared the barrier's write.
        if not isinstance(question, Changed):
            await self.barrier()
        if isinstance(question, Read):
            return await self._read(question)
        try:
            gathered = self.state.gather(question) if isinstance(question, Gather) else self.state.changed(question)
            encoded = msgspec.Raw(msgspec.msgpack.encode(gathered))
            return success(encoded, None)
        except ConjugatedError as error:
            return failure(error, None)

    async def _read(self, question: Read) -> bytes:
        reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        # The daemon that received the request has already checked the client's right to make it.
        self.state.receive(question.header, [], Right.ADMIN, reply.set_result, self._members.now())
        # A worker may set the result after this task is cancelled, which would raise if the future were cancelled too.
        return await asyncio.shield(reply)

    # Keeping the log short

    async def snapshot_if_due(self) -> None:
        """Store a snapshot and trim the log behind it, if the log has grown long or was rewound."""
        if self.rewound:
            await self._pad_log()
        if not self.rewound and not self._is_log_long():
            return
        position = self.state.position
        bytes_covered = self._bytes_since_snapshot
        snapshot = self.state.snapshot(self._members.now())
        await self.log.trim_behind(position, snapshot)
        self._snapshot_position = position
        self._snapshot_bytes = len(snapshot)
        self._bytes_since_snapshot -= bytes_covered  # More records may have been applied meanwhile.
        self.rewound = False

    def _is_log_long(self) -> bool:
        most_records = max(SNAPSHOT_RECORDS, self._snapshot_bytes // SNAPSHOT_BYTES_PER_RECORD)
        most_bytes = max(SNAPSHOT_LOG_BYTES, LOG_BYTES_PER_SNAPSHOT_BYTE * self._snapshot_bytes)
        # Begin well before the log is full, since writes go on while the snapshot is stored.
        most_bytes = min(most_bytes, self.log.capacity_bytes // 4)
        records = self.state.position - self._snapshot_position
        return records > most_records or self._bytes_since_snapshot > most_bytes

    async def _pad_log(self) -> None:
        """Append empty records to a rewound log until it has passed the state.

        A snapshot is named by its position, so the log must not give that position, or an earlier one, to a new record.
        """
        while True:
            missing = self.state.position - (await self.log.extent()).last
            if missing <= 0:
                break
            appends = [self.log.append(Barrier()) for _ in range(min(missing, CONCURRENT_REQUESTS))]
            await asyncio.gather(*appends)
        await self.barrier()
