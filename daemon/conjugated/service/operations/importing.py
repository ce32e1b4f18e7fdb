"""The daemon's part in `conjugated import`: lasting producer ids, and the progress of each file."""

from conjugated_client.protocol import messages
from conjugated_client.protocol.errors import BadRequest

from ...pacing import uninterrupted
from ...storage.imports import Remember
from ...storage.producers import IMPORT, Admit, Forget
from ...streams.installing import install
from ...streams.specs import StreamSpec
from ...streams.stream_batches import extract
from ...streams.summaries import parts_of, stream_batch_of
from ..engine import Engine, Right, operation


@operation(Right.WRITE)
def begin_import(engine: Engine, request: messages.BeginImport, now: float) -> tuple[str, int]:
    """The lasting producer id for a file, and the number below which its batches are all applied."""
    producers = engine.state.producers
    producer = IMPORT + request.fingerprint
    if request.peek:
        return producer, producers.floor(producer) or 0
    # `again` and `afresh` are options of version 0.1's command, whose requests a cluster's log may still hold.
    # A restore also sends `again`, to mark a file that 0.1 imported as finished.
    if request.again:  # It has an id of its own, so that it too can resume.
        producers.record(Forget(producer))
        producers.record(Admit(producer, messages.FINISHED))
        producer += ".again"
    floor = producers.floor(producer)
    if floor is None or request.afresh or (request.again and floor == messages.FINISHED):
        producers.record(Forget(producer))
        producers.record(Admit(producer))
    return producer, producers.floor(producer) or 0


@operation(Right.ADMIN, slow=True)
def list_imports(engine: Engine, request: messages.ListImports, now: float) -> tuple[list[str], list[str]]:
    """The destinations that have imported files, and the fingerprints of the imports that version 0.1 finished."""
    producers = engine.state.producers
    fingerprints = [
        record.producer.removeprefix(IMPORT)
        for record in producers.snapshot()
        if isinstance(record, Admit) and record.producer.startswith(IMPORT) and record.floor == messages.FINISHED
    ]
    return producers.files.destinations, fingerprints


@operation(Right.WRITE)
def find_imports(engine: Engine, request: messages.FindImports, now: float) -> tuple[str, list[messages.ImportedFile]]:
    """A revision for `save_imports`, and a destination's files: all, or those that share the most clues with these."""
    files = engine.state.producers.files
    found = files.find(request.destination, request.clues)
    return files.revision(request.destination), [record.as_message() for record in found]


@operation(Right.WRITE)
def save_imports(engine: Engine, request: messages.SaveImports, now: float) -> str | None:
    """Stores or forgets files, and gives the new revision. Gives null, and stores nothing, if the revision is old."""
    producers = engine.state.producers
    destination = request.files[0].destination
    if any(file.destination != destination for file in request.files):
        raise BadRequest("the files must all have the same destination")
    if request.revision != producers.files.revision(destination):
        return None
    for file in request.files:
        producers.record(Remember.of(file))
    return producers.files.revision(destination)


@operation(Right.ADMIN)
def undo_import(engine: Engine, request: messages.UndoImport, now: float) -> bool:
    """Puts a stream back as it was before a half-written line. Gives false instead if it has changed since."""
    streams = engine.streams
    if not streams.exists(request.stream):
        return False
    chosen = streams.select([request.stream])
    ((current, _),) = extract(streams, chosen)
    if messages.Summary(current.spec.settings, next(parts_of(current, now))) != request.after:
        return False
    if request.peek:
        return True
    if request.before is None:
        streams.assign(chosen, 0, now)  # Spec 0 is that of a stream that does not exist.
        return True
    earlier = stream_batch_of(StreamSpec(request.before.settings), [request.stream], [request.before.parts])
    if earlier.bytes_as(earlier.spec) > current.bytes_as(current.spec):
        return False  # No observation makes a stream smaller, and this must not be a way around the memory limit.
    with uninterrupted():  # A stream that is replaced is empty for a moment, and no read may see that.
        install(streams, earlier, now)
    return True
