"""The `conjugated` command. Commands import the engine only if they need it, so that the rest start quickly."""

from typing import Any

import click

from conjugated_client import ConjugatedError

from . import backups, demo, importing, operating, questions, serve, streams, watching

EXIT_CODES = {"unavailable": 3, "unknown_stream": 4, "forbidden": 5}


class Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise
        except (ConjugatedError, OSError) as error:
            failure = click.ClickException(str(error))
            failure.exit_code = EXIT_CODES.get(getattr(error, "code", ""), 1)  # type: ignore[misc]
            raise failure from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="conjugated")
def main() -> None:
    """Live Bayesian estimation: observations in; MLE, MAP and posterior out."""


for module in (serve, demo, streams, importing, watching, questions, backups, operating):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            main.add_command(command)
