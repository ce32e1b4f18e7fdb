"""The `conjugated` command, built with Click.

Each module here defines a few related subcommands, and `common` holds what they share. `serve` and `demo` run a daemon.
Most of the others are thin wrappers that make one call on the Python client and print its result. A subcommand's
docstring is its `--help` text.

Every run imports all of these modules, so their imports must stay light. The engine takes seconds to import, because it
loads SciPy and compiled kernels. A subcommand that needs it, or another large library, imports it inside its function.
"""

from typing import Any

import click

from conjugated_client import ConjugatedError

from . import backups, demo, importing, operating, questions, serve, streams, watching

# By an error's code. Any other error exits with 1, and Click uses 2 for a mistake in the arguments.
EXIT_CODES = {"unavailable": 3, "unknown_stream": 4, "forbidden": 5}


class Commands(click.Group):
    """A group of subcommands that shows an expected error as one line and an exit code, without a traceback."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise  # The reader has gone, as with `| head`. Click handles that by exiting quietly.
        except (ConjugatedError, OSError) as error:
            error_code = getattr(error, "code", "")
            failure = click.ClickException(str(error))
            failure.exit_code = EXIT_CODES.get(error_code, 1)  # type: ignore[misc]
            raise failure from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="conjugated")
def main() -> None:
    """Live Bayesian estimation: observations in; MLE, MAP and posterior out."""


# Every Click command in these modules is a subcommand, so a new one needs no entry here.
for module in (serve, demo, streams, importing, watching, questions, backups, operating):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            main.add_command(command)
