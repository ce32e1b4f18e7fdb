"""Holding a partition: following its log, answering for it, and keeping the log short."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import msgspec

from conjugated_client.protocol.errors import ConjugatedError, Unavailable

from ..budget import Budget
from ..config import Config
from ..logs import log
from ..service.codec import failure, success
from ..service.engine import Right
from .faults import Faults
from .log import POSITION, Log, LogFull
from .members import Members
from .records import AnyQuestion, Barrier, Changed, Gather, Read
from .replica import Replica

FETCH_AHEAD = 32
KEPT_VERDICTS = 4096
# A snapshot is due after this many records, or three times its own size, so that loading stays quick.
SNAPSHOT_RECORDS, SMALLEST_LOG_BYTES = 5000, 8 << 20


def run_slowly(compute: Callable[[], Any], respond: Callable[[Any], None]) -> None:
    asyncio.get_running_loop().run_in_executor(None, compute).add_done_callback(lambda done: respond(done.result()))


class Holder:
    def __init__(self, config: Config, budget: Budget, members: Members, partition_log: Log) -> None:
        self._config, self._budget, self._members, self.log = config, budget, members, partition_log
        self.replica = Replica(config, budget, run_slowly, members.now())
        self._faults = Faults(partition_log, members)
        self._rebuilding_until = 0  # The position of a record that failed, until the replica has passed it.
        self._loaded_position = 0
        self.ready = self.rewound = False
        self._lock, self._barrier_lock, self._barriers = asyncio.Lock(), asyncio.Lock(), 0
        self._told: dict[int, bytes] = {}  # Chunks that daemons passed on once JetStream had stored them.
        self._verdicts: dict[int, tuple[bytes, bytes | None]] = {}  # With the start of each one's chunk.
        self._snapshot_position = self._snapshot_bytes = self._log_bytes = 0

    @property
    def is_serving(self) -> bool:
        return self.ready and self.replica.position >= self._rebuilding_until

    async def catch_up(self) -> None:
        if not self.replica.position and await self.log.snapshots.positions():
            async with self._lock:  # The newest snapshot may hold what the log before it has lost.
                await self._load_snapshot()
        await self._advance((await self.log.extent())[1])

    async def _advance(self, target: int) -> None:
        async with self._lock:
            while (position := self.replica.position + 1) <= target:
                if position not in self._told:
                    wanted = [
                        at for at in range(position, min(position + FETCH_AHEAD, target + 1)) if at not in self._told
                    ]
                    fetched = await asyncio.gather(*map(self.log.fetch, wanted))
                    self._told |= {at: chunk for at, chunk in zip(wanted, fetched, strict=True) if chunk is not None}
                if (chunk := self._told.pop(position, None)) is None:
                    await self._load_snapshot()
                    continue
                await self._apply(position, chunk)

    async def _apply(self, position: int, chunk: bytes) -> None:
        refusal = await self._faults.refusal(position)
        try:
            self._verdicts[position] = chunk[:16], self.replica.apply(chunk, refusal)
        except Exception as error:
            self._faults.failed(position, error)
        else:
            self._verdicts.pop(position - KEPT_VERDICTS, None)
            self._log_bytes += len(chunk)
            void, self.replica.voided = self.replica.voided, None
            # A record that went through here, but that the others gave up on, must be taken out again.
            if void is None or void.position <= self._loaded_position or not self._faults.learn(void):
                return
        self._start_over(position)
        if await self.log.snapshots.positions():
            await self._load_snapshot()

    def _start_over(self, position: int) -> None:
        """Drops a replica that may hold part of a record. It comes back from the snapshot and the log."""
        self.replica = Replica(self._config, self._budget, run_slowly, self._members.now())
        self._rebuilding_until = position
        self._loaded_position = self._snapshot_position = self._log_bytes = 0

    async def _load_snapshot(self) -> None:
        position = max(await self.log.snapshots.positions(), default=0)
        if position <= self.replica.position:
            raise Unavailable(f"the log of partition {self.log.partition} lacks record {self.replica.position + 1}")
        stored = await self.log.snapshots.load(position)
        self.replica = Replica(self._config, self._budget, run_slowly, self._members.now(), position, stored)
        self._loaded_position = position
        self._told, self._verdicts = {at: chunk for at, chunk in self._told.items() if at > position}, {}
        self._snapshot_position, self._snapshot_bytes, self._log_bytes = position, len(stored), 0

    async def on_record(self, notice: bytes) -> bytes | None:
        """Gives the verdict on a record that a daemon has just stored."""
        (position,), chunk = POSITION.unpack_from(notice), notice[POSITION.size :]
        if position > self.replica.position:
            self._told[position] = chunk
        await self._advance(position)
        self._told.pop(position, None)
        applied, verdict = self._verdicts.get(position, (chunk[:16], None))
        if applied != chunk[:16]:
            # NATS lost records and gave their positions out again. This one gets no verdict, so it is sent anew.
            if not self.rewound:
                log(logging.ERROR, "log_rewound", partition=self.log.partition, position=position)
            self.rewound = True
            return None
        return verdict

    async def barrier(self) -> None:
        """Readers that wait together share one."""
        begun = self._barriers
        async with self._barrier_lock:
            if self._barriers > begun + 1:
                return
            try:
                if await self.on_record(await self.log.append(Barrier())) is None:
                    raise Unavailable(f"this daemon's copy of partition {self.log.partition} does not match its log")
            except LogFull:
                await self.catch_up()
            self._barriers += 1

    async def answer(self, question: AnyQuestion) -> bytes:
        if not isinstance(question, Changed):
            await self.barrier()
        if isinstance(question, Read):
            reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
            self.replica.receive(question.header, [], Right.ADMIN, reply.set_result, self._members.now())
            return await asyncio.shield(reply)
        try:
            found = self.replica.gather(question) if isinstance(question, Gather) else self.replica.changed(question)
            return success(msgspec.Raw(msgspec.msgpack.encode(found)), None)
        except ConjugatedError as error:
            return failure(error, None)

    async def snapshot_if_due(self) -> None:
        budget = min(max(3 * self._snapshot_bytes, SMALLEST_LOG_BYTES), self.log.most_bytes // 4)
        records = max(SNAPSHOT_RECORDS, self._snapshot_bytes // 4096)
        if self.rewound:  # What is here may be the only copy, so it is stored again, once the log has passed it.
            while behind := max(self.replica.position - (await self.log.extent())[1], 0):
                await asyncio.gather(*(self.log.append(Barrier()) for _ in range(min(behind, FETCH_AHEAD))))
            await self.barrier()
        if self.rewound or self._log_bytes > budget or self.replica.position - self._snapshot_position > records:
            position, log_bytes = self.replica.position, self._log_bytes
            snapshot = self.replica.snapshot(self._members.now())
            await self.log.trim_behind(position, snapshot)
            self._snapshot_position, self._snapshot_bytes = position, len(snapshot)
            self._log_bytes -= log_bytes
            self.rewound = False
