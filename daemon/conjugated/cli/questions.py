"""Commands that put questions to posteriors."""

from typing import Any

import click

from conjugated_client import Client
from conjugated_client.display import show

from .common import (
    JSON,
    TAKES_NUMBERS,
    at_option,
    json_option,
    level_option,
    parse_value,
    print_json,
    print_result,
    print_table,
    prior_option,
    with_client,
)

stream_argument = click.argument("stream")
# One argument is a shell glob, and several are exact names.
streams_argument = click.argument(
    "streams", nargs=-1, required=True, callback=lambda _, __, given: given[0] if len(given) == 1 else given
)
parameter_option = click.option("--parameter", help="Which parameter, label or coefficient.")
best_option = click.option("--best", type=click.Choice(["max", "min"]), default="max", show_default=True)
seed_option = click.option("--seed", type=int, help="Makes the draws repeatable.")


def given_options(command: Any) -> Any:
    for option in (
        click.option("--features", type=JSON, help="""For a regression, such as '{"size": 72}'."""),
        click.option("--exposure", type=float, help="For poisson."),
        click.option("--trials", type=int, help="For bernoulli."),
    ):
        command = option(command)
    return command


@click.command(context_settings=TAKES_NUMBERS)
@stream_argument
@click.argument("value", required=False)
@level_option
@click.option("--quantile", "quantiles", type=float, multiple=True, help="Such as 0.99; repeatable.")
@given_options
@at_option
@prior_option
@json_option
@with_client
def predict(client: Client, stream: str, value: str | None, as_json: bool, **options: Any) -> None:
    """Show what the next observation may be and, with VALUE, how surprising that would be."""
    print_result(client.predict(stream, None if value is None else parse_value(value), **options), as_json)


@click.command()
@stream_argument
@click.argument("parameter", required=False)
@click.option("--above", type=float)
@click.option("--below", type=float)
@at_option
@prior_option
@with_client
def probability(client: Client, **arguments: Any) -> None:
    """Print the probability that a parameter is above a bound, below one, or between them."""
    print_json(client.probability(**arguments))


@click.command()
@stream_argument
@prior_option
@click.option("--against", type=JSON, help="Print the log Bayes factor of --prior against this prior.")
@at_option
@with_client
def evidence(client: Client, stream: str, prior: Any, against: Any, at: float | None) -> None:
    """Print the log marginal likelihood."""
    if against is not None and prior is None:
        raise click.UsageError("--against needs --prior")
    print_json(
        client.log_bayes_factor(stream, prior, against, at=at)
        if against
        else client.evidence(stream, prior=prior, at=at)
    )


@click.command()
@stream_argument
@click.argument("n", type=int)
@seed_option
@at_option
@prior_option
@json_option
@with_client
def sample(client: Client, as_json: bool, **arguments: Any) -> None:
    """Draw from the posterior."""
    draws = client.sample(**arguments)
    if as_json:
        print_json(draws)
    else:
        print_table(list(draws), zip(*(column.tolist() for column in draws.values()), strict=True))


@click.command()
@streams_argument
@parameter_option
@best_option
@click.option("--baseline", help="[default: the first stream]")
@level_option
@at_option
@json_option
@with_client
def compare(client: Client, as_json: bool, **arguments: Any) -> None:
    """Show each stream's chance of being the best. STREAMS is one shell glob, or several names."""
    print_result(client.compare(**arguments), as_json)


@click.command()
@streams_argument
@parameter_option
@best_option
@click.option("-n", default=1, help="How many choices.")
@seed_option
@json_option
@with_client
def choose(client: Client, as_json: bool, **arguments: Any) -> None:
    """Choose a stream by Thompson sampling. STREAMS is one shell glob, or several names."""
    names = client.choose(**arguments)
    if as_json:
        print_json(names)
    else:
        click.echo("\n".join(map(show, names)))


@click.command(context_settings=TAKES_NUMBERS)
@click.argument("value")
@streams_argument
@click.option("--priors", type=JSON, help="Each stream's share beforehand.  [default: their weights]")
@given_options
@at_option
@json_option
@with_client
def classify(client: Client, value: str, as_json: bool, **arguments: Any) -> None:
    """Show which stream a value probably came from. STREAMS is one shell glob, or several names."""
    shares = client.classify(value=parse_value(value), **arguments)
    if as_json:
        print_json(shares)
    else:
        print_table(["stream", "probability"], sorted(shares.items(), key=lambda item: -item[1]))


@click.command()
@streams_argument
@click.option("--method", type=click.Choice(["empirical", "full"]), default="empirical", show_default=True)
@click.option("--hyperprior", type=JSON, help="For the full method: priors on mean and spread.")
@level_option
@at_option
@json_option
@with_client
def pool(client: Client, streams: Any, as_json: bool, **options: Any) -> None:
    """Fit the prior that streams share. STREAMS is one shell glob, or several names."""
    pooled = client.pool(streams, **options)
    keys = ("model", "prior", "hyperparameters", "on_boundary", "notes", "mean", "interval")
    print_result({key: getattr(pooled, key) for key in keys} if as_json else pooled, as_json)


@click.command()
@stream_argument
@click.argument("priors", type=JSON)
@click.option("--draws", default=20_000, show_default=True)
@click.option("--seed", default=0, show_default=True)
@level_option
@at_option
@json_option
@with_client
def mcmc(client: Client, as_json: bool, **arguments: Any) -> None:
    """Answer under non-conjugate PRIORS, such as '{"mean": {"family": "cauchy", "location": 0, "scale": 1}}'."""
    print_result(client.mcmc(**arguments), as_json)
