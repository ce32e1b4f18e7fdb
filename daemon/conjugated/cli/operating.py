"""Commands for those who run the daemon."""

import json
import os
from pathlib import Path

import click
import zmq

from conjugated_client import Client
from conjugated_client.display import show

from .common import json_option, print_json, print_table, with_client


@click.command()
@json_option
@with_client
def status(client: Client, as_json: bool) -> None:
    """Show the daemon's health and counters. Exits 1 if it cannot store data."""
    figures = client.status()
    if as_json:
        print_json(figures)
    else:
        cluster = figures.pop("cluster", None)
        width = max(map(len, figures))
        click.echo("\n".join(f"{name:{width}}  {show(figure)}" for name, figure in figures.items()))
        if cluster:
            click.echo(f"\nthis is {show(cluster['node'])}, of {show(cluster['members'])}\n")
            print_table(
                ["partition", "streams", "position", "holders and their lag"],
                (list(row.values()) for row in cluster["partitions"]),
            )
    if not figures["healthy"]:
        raise click.ClickException(figures["storage_failure"])


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


@click.command()
@click.argument("name")
@click.option("--right", type=click.Choice(["read", "write", "admin"]), help="List it as a client with this right.")
@click.option("--clients", default="clients.toml", show_default=True, help="The file that --right adds it to.")
def keygen(name: str, right: str | None, clients: str) -> None:
    """Make a key pair: NAME.key, which is secret, and NAME.pub."""
    public, secret = (key.decode() for key in zmq.curve_keypair())
    certificate = f'curve\n    public-key = "{public}"\n'
    files = {f"{name}.key": f'{certificate}    secret-key = "{secret}"\n', f"{name}.pub": certificate}
    for path in filter(os.path.exists, files):
        raise click.ClickException(f"{path} exists, and a key is never replaced")
    for path, text in files.items():
        with open(path, "x", opener=_private) as file:
            file.write(text)
    click.echo(f"wrote {' and '.join(files)}; the public key is {public}")
    if right:
        quoted = json.dumps(Path(name).name, ensure_ascii=False)
        with open(clients, "a", encoding="utf-8", opener=_private) as file:
            file.write(f'\n[[clients]]\nname = {quoted}\nkey = "{public}"\nright = "{right}"\n')
        click.echo(f"listed it in {clients} with the {right} right")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script for a shell's tab completion."""
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "conjugated", "_CONJUGATED_COMPLETE", f"{shell}_source")
