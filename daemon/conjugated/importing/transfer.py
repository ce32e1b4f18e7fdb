"""Keeping the progress of imports in step with streams that are backed up, exported, restored or loaded.

The rule is that progress goes where its streams go. A copy of some streams holds the progress of their files, with
each scope narrowed to them. Putting streams back takes them out of the scopes of the daemon's own files, and adds
the copy's files for them.
"""

from collections import defaultdict
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from conjugated_client import Client
from conjugated_client.calls import giving
from conjugated_client.protocol.messages import FINISHED, BeginImport, ImportedFile, ListImports

from ..storage.imports import Remember
from ..storage.producers import IMPORT, Admit, Answer, ProducerRecord
from .progress import Applied, Ledger, Progress, new_name
from .scope import StreamSet

# Scopes list streams by name, and these bound what the lists may take: in one file, and in a destination's files.
_MOST_SCOPE_BYTES = 1 << 19
_MOST_SCOPES_BYTES = 16 << 20
_FEW_NAMES = 1000
_TOO_MANY_NAMES = "too many of them were copied apart from the others to keep track"


class Imports:
    """The imports of a daemon or of a copy: the files of each destination, and those that version 0.1 finished."""

    def __init__(self, files: Iterable[ImportedFile] = ()) -> None:
        self.files: dict[str, list[Progress]] = defaultdict(list)
        self.old_fingerprints: list[str] = []
        for file in files:
            self.files[file.destination].append(Progress.of(file))

    @classmethod
    def fetch(cls, client: Client) -> "Imports":
        """Those of a running daemon or cluster."""
        imports = cls()
        destinations, imports.old_fingerprints = client.perform(ListImports(), giving(tuple[list[str], list[str]]))
        for destination in destinations:
            imports.files[destination] = Ledger(client, destination).find()
        return imports

    @classmethod
    def of_records(cls, records: Iterable[ProducerRecord]) -> "Imports":
        """Those of a backup. Each unfinished round is given the numbers of the batches that the backup holds."""
        files = []
        applied: dict[str, Applied] = defaultdict(Applied)
        for record in records:
            if isinstance(record, Remember):
                files.append(record.as_message())
            elif isinstance(record, Admit | Answer) and record.producer.startswith(IMPORT):
                answered = [record.sequence] if isinstance(record, Answer) else []
                applied[record.producer.removeprefix(IMPORT)] |= Applied(record.floor, frozenset(answered))
        imports = cls(files)
        imports.old_fingerprints = [name for name, numbers in applied.items() if numbers.floor == FINISHED]
        for progress in (each for files in imports.files.values() for each in files):
            if progress.under_way:
                producer, _ = progress.numbering()
                progress.under_way.restored |= applied[producer]
        return imports

    def as_records(self) -> list[ProducerRecord]:
        """What a backup holds of these."""
        finished = [Admit(IMPORT + fingerprint, FINISHED) for fingerprint in self.old_fingerprints]
        return [*finished, *map(Remember.of, self.as_messages())]

    def as_messages(self) -> list[ImportedFile]:
        """What a portable file holds of these."""
        return [each.as_message(destination) for destination, files in self.files.items() for each in files]

    def narrow(self, chosen: set[str], others: set[str]) -> None:
        """Keeps only what concerns the chosen streams, of a daemon that also has those others."""
        streams = _describe(chosen, others, takes_the_rest=False)
        for files in self.files.values():
            files[:] = [each for each in _narrowed(files, streams) if each.scope]

    def doubt_what_moved(self, earlier: "Imports") -> bool:
        """Marks the files that were unfinished, or not as they were earlier. Gives whether there are any.

        A cluster's partitions are copied one after another, so its backup may hold any part of such a file's rows.
        """
        has_doubts = False
        for destination, files in self.files.items():
            before = {each.name: each for each in earlier.files[destination]}
            for position, progress in enumerate(files):
                if progress.under_way or progress != before.get(progress.name):
                    files[position] = progress.in_doubt("a cluster was backed up while its import was unfinished")
                    has_doubts = True
        return has_doubts


class Restoration:
    """Puts a copy's imports into a daemon. Make it before the streams are loaded, and `finish` it afterwards."""

    def __init__(self, client: Client, saved: Imports, restored: set[str], kept: set[str], is_whole: bool) -> None:
        """`kept` are the other streams of the daemon and of the copy. `is_whole` says that no pattern was given."""
        self._client = client
        self._saved = saved
        self._restored = restored
        self._kept = kept
        self._is_whole = is_whole
        self._before = Imports.fetch(client)

    def finish(self) -> bool:
        """Stores the progress. Gives false if an import into the restored streams moved on while they were loaded."""
        live = Imports.fetch(self._client)
        was_quiet = True
        for destination in {*live.files, *self._saved.files}:
            was_quiet &= self._put_back(destination, live.files[destination])
        if self._is_whole:  # Version 0.1 kept no record of which streams a file fed.
            for fingerprint in set(self._saved.old_fingerprints) - set(live.old_fingerprints):
                if not fingerprint.endswith(".again"):
                    self._client.perform(BeginImport(fingerprint, again=True), giving(tuple[str, int]))
        return was_quiet

    def _put_back(self, destination: str, live: list[Progress]) -> bool:
        saved = self._saved.files[destination]
        # A stream that is in neither place was deleted or has expired. Only a whole copy knows of its rows.
        takes_the_rest = self._is_whole and any(each.scope.is_open for each in saved)
        streams = _describe(self._restored, self._kept, takes_the_rest)

        # Most files are finished and the same in both places, and those need no change.
        saved_by_name = {each.name: each for each in saved}
        unchanged = {each.name for each in live if not each.under_way and each == saved_by_name.get(each.name)}
        differing = [each for each in saved if each.name not in unchanged]
        copies = [_as_restored(each) for each in _narrowed(differing, streams) if each.scope]
        copy_names = {each.name for each in copies}

        before = {each.name: each for each in self._before.files[destination]}
        ledger = Ledger(self._client, destination)
        was_quiet = True
        while True:
            stored = ledger.find()
            concerned = [each for each in stored if each.name not in copy_names and each.scope.within(streams)]
            was_quiet &= all(each == before.get(each.name) for each in concerned)
            outdated = [each for each in concerned if each.name not in unchanged]
            narrowed = _narrowed(outdated, ~streams)
            before |= {each.name: each for each in narrowed}  # In case only some are stored by this try.
            if ledger.save([*narrowed, *copies]):
                return was_quiet


def _describe(chosen: set[str], others: set[str], takes_the_rest: bool) -> StreamSet:
    """A set that holds the chosen streams and not the others. Where its list would be long, the shorter one does."""
    listed = others if takes_the_rest else chosen
    if len(listed) > _FEW_NAMES:
        takes_the_rest = len(others) < len(chosen)
    return StreamSet.all_but(others) if takes_the_rest else StreamSet.only(chosen)


def _narrowed(files: list[Progress], streams: StreamSet) -> list[Progress]:
    """Each file for only these streams. One whose scope cannot be stored keeps its old scope, in doubt."""
    narrowed = []
    room = _MOST_SCOPES_BYTES
    for progress in files:
        scope = progress.scope.within(streams)
        size = len(msgspec.json.encode(scope))
        if scope and scope != progress.scope and size > min(room, _MOST_SCOPE_BYTES):
            narrowed.append(progress.in_doubt(_TOO_MANY_NAMES))
        else:
            narrowed.append(replace(progress, scope=scope))
            room -= size
    return narrowed


def _as_restored(progress: Progress) -> Progress:
    """A copy's file under a new name, since the old name's producer may have come further than the copy."""
    work = progress.under_way
    if work is not None:
        work = replace(work, shared=True, old_fingerprint=None)
    return replace(progress, name=new_name(), under_way=work)
