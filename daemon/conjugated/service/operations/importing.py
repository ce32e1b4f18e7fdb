"""The daemon's part in `conjugated import`: lasting producer ids, and the progress of each file."""

import numpy as np

from conjugated_client.protocol import messages

from ...storage.imports import CLUE, Remember
from ...storage.producers import IMPORT, Admit, Forget
from ..engine import Engine, Right, operation


@operation(Right.WRITE)
def begin_import(engine: Engine, request: messages.BeginImport, now: float) -> tuple[str, int]:
    """The lasting producer id for a file, and the number below which its batches are all applied."""
    producers = engine.state.producers
    producer = IMPORT + request.fingerprint
    if request.peek:
        return producer, producers.floor(producer) or 0
    # Only the command of version 0.1 sends `again` and `afresh`, and a cluster's log may still hold its requests.
    if request.again:  # It has an id of its own, so that it too can resume.
        producers.record(Forget(producer))
        producers.record(Admit(producer, messages.FINISHED))
        producer += ".again"
    floor = producers.floor(producer)
    if floor is None or request.afresh or (request.again and floor == messages.FINISHED):
        producers.record(Forget(producer))
        producers.record(Admit(producer))
    return producer, producers.floor(producer) or 0


@operation(Right.WRITE)
def find_imports(engine: Engine, request: messages.FindImports, now: float) -> tuple[str, list[str]]:
    """A revision for `save_import`, and the progress of the imported files that share the most clues with these."""
    files = engine.state.producers.files
    found = files.find(request.stream, request.clues)
    return files.revision(request.stream), [file.progress for file in found]


@operation(Right.WRITE)
def save_import(engine: Engine, request: messages.SaveImport, now: float) -> bool:
    """Stores the progress of a file's import. Gives false, and stores nothing, if the revision is out of date."""
    producers = engine.state.producers
    if request.revision != producers.files.revision(request.stream):
        return False
    clues = np.array(request.clues, CLUE).tobytes()
    producers.record(Remember(request.stream, request.name, clues, request.progress))
    return True
