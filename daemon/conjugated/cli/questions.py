"""Commands that put questions to posteriors, as docs/decisions.md describes.

Each one calls the client's method of the same name. Its options are named after that method's parameters, so most are
passed on as they are, through `**arguments` or `**options`.
"""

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
    option_group,
    parse_value,
    print_json,
    print_result,
    print_table,
    prior_option,
    with_client,
)

# The fields of a pooled fit that `pool --json` prints.
_POOL_FIELDS = ("model", "prior", "hyperparameters", "on_boundary", "notes", "mean", "interval")


def _glob_or_names(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> str | tuple[str, ...]:
    """One argument is a shell glob, and several are exact names."""
    return given[0] if len(given) == 1 else given


stream_argument = click.argument("stream")
streams_argument = click.argument("streams", nargs=-1, required=True, callback=_glob_or_names)
parameter_option = click.option("--parameter", help="Which parameter, label or coefficient.")
best_option = click.option("--best", type=click.Choice(["max", "min"]), default="max", show_default=True)
seed_option = click.option("--seed", type=int, help="Makes the draws repeatable.")
# What some models must know about an observation in order to predict it.
observation_options = option_group(
    click.option("--trials", type=int, help="For bernoulli."),
    click.option("--exposure", type=float, help="For poisson."),
    click.option("--features", type=JSON, help="""For a regression, such as '{"size": 72}'."""),
)


@click.command(context_settings=TAKES_NUMBERS)
@stream_argument
@click.argument("value", required=False)
@level_option
@click.option("--quantile", "quantiles", type=float, multiple=True, help="Such as 0.99; repeatable.")
@observation_options
@at_option
@prior_option
@json_option
@with_client
def predict(client: Client, stream: str, value: str | None, as_json: bool, **options: Any) -> None:
    """Show what the next observation may be and, with VALUE, how surprising that would be."""
    observation = None if value is None else parse_value(value)
    print_result(client.predict(stream, observation, **options), as_json)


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
    if against:
        print_json(client.log_bayes_factor(stream, prior, against, at=at))
    else:
        print_json(client.evidence(stream, prior=prior, at=at))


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
        columns = [column.tolist() for column in draws.values()]
        print_table(list(draws), zip(*columns, strict=True))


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
@observation_options
@at_option
@json_option
@with_client
def classify(client: Client, value: str, as_json: bool, **arguments: Any) -> None:
    """Show which stream a value probably came from. STREAMS is one shell glob, or several names."""
    probabilities = client.classify(value=parse_value(value), **arguments)
    if as_json:
        print_json(probabilities)
    else:
        likeliest_first = sorted(probabilities.items(), key=lambda item: item[1], reverse=True)
        print_table(["stream", "probability"], likeliest_first)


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
    if as_json:
        print_json({field: getattr(pooled, field) for field in _POOL_FIELDS})
    else:
        click.echo(pooled)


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
