"""Running `conjugated import` on a file that changes from run to run."""

import os

from click.testing import CliRunner
from pytest import approx

from conjugated.cli import main
from tests.harness import patched

HEADER = "time,sensor,reading\n"
OPTIONS = ["--value", "reading", "--stream-column", "sensor"]
START = 1_700_000_000


def rows(first, last, sensor="a"):
    """Row n has the reading n."""
    return "".join(f"{START + number},{sensor},{number}\n" for number in range(first, last))


def totals(client, stream="a"):
    """The count and the sum."""
    estimate = client.query(stream)
    return estimate.count, approx(estimate.count * estimate.mle["mean"], rel=1e-12)


def totals_of(*ranges):
    return sum(map(len, ranges)), sum(map(sum, ranges))


class Importer:
    """Writes a file, and runs the command on it."""

    def __init__(self, folder, endpoint, columns=OPTIONS):
        self.folder, self.endpoint, self.columns = folder, endpoint, columns

    def command(self, *arguments):
        """Runs another command, which must succeed."""
        outcome = CliRunner().invoke(main, [*map(str, arguments), "--endpoint", self.endpoint], catch_exceptions=False)
        assert outcome.exit_code == 0, outcome.output
        return outcome

    def arguments(self, *options, name="log"):
        return ["import", str(self.folder / name), *self.columns, *options, "--endpoint", self.endpoint]

    def __call__(self, content=None, *options, name="log"):
        if content is not None:
            (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
            os.utime(self.folder / name, (START, START))  # A file that was saved just now would be waited for.
        return CliRunner().invoke(main, self.arguments(*options, name=name), catch_exceptions=False)


def dying_after(batches):
    """The command, which dies without a word once the daemon has so many of its batches."""
    return patched(
        "import itertools, os\n"
        "from conjugated.importing.sending import Feed\n"
        "send, count = Feed.send, itertools.count(1)\n"
        "def send_and_die(self, *arguments, **options):\n"
        "    sent = send(self, *arguments, **options)\n"
        f"    if next(count) == {batches}:\n"
        "        self._producer.flush()\n"
        "        os._exit(9)\n"
        "    return sent\n"
        "Feed.send = send_and_die"
    )
