"""Commands for those who run the daemon: `status`, `keygen` and `completion`."""

import json
import os
from pathlib import Path
from typing import Any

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
    report = client.status()
    if as_json:
        print_json(report)
    else:
        cluster = report.pop("cluster", None)
        _print_entries(report)
        if cluster:
            _print_cluster(cluster)
    if not report["healthy"]:
        raise click.ClickException(report["storage_failure"])


def _print_entries(entries: dict[str, Any]) -> None:
    width = max(len(name) for name in entries)
    lines = [f"{name:{width}}  {show(value)}" for name, value in entries.items()]
    click.echo("\n".join(lines))


def _print_cluster(cluster: dict[str, Any]) -> None:
    click.echo(f"\nthis is {show(cluster['node'])}, of {show(cluster['members'])}\n")
    rows = [[row["partition"], row["streams"], row["position"], row["lag"]] for row in cluster["partitions"]]
    print_table(["partition", "streams", "position", "holders and their lag"], rows)


@click.command()
@click.argument("name")
@click.option("--right", type=click.Choice(["read", "write", "admin"]), help="List it as a client with this right.")
@click.option("--clients", default="clients.toml", show_default=True, help="The file that --right adds it to.")
def keygen(name: str, right: str | None, clients: str) -> None:
    """Make a key pair: NAME.key, which is secret, and NAME.pub."""
    public, secret = (key.decode() for key in zmq.curve_keypair())
    public_text = f'curve\n    public-key = "{public}"\n'
    secret_text = f'{public_text}    secret-key = "{secret}"\n'
    files = {f"{name}.key": secret_text, f"{name}.pub": public_text}
    # Both are checked before either is written, so that a refusal leaves no half of a pair behind.
    for path in files:
        if os.path.exists(path):
            raise click.ClickException(f"{path} exists, and a key is never replaced")
    for path, text in files.items():
        with open(path, "x", opener=_open_for_owner_only) as file:
            file.write(text)
    click.echo(f"wrote {' and '.join(files)}; the public key is {public}")
    if right:
        _list_client(clients, Path(name).name, public, right)
        click.echo(f"listed it in {clients} with the {right} right")


def _list_client(clients_file: str, name: str, public_key: str, right: str) -> None:
    """Add a client to the TOML file of those that the daemon accepts."""
    quoted_name = json.dumps(name, ensure_ascii=False)  # TOML accepts the escapes of a JSON string.
    with open(clients_file, "a", encoding="utf-8", opener=_open_for_owner_only) as file:
        file.write(f'\n[[clients]]\nname = {quoted_name}\nkey = "{public_key}"\nright = "{right}"\n')


def _open_for_owner_only(path: str, flags: int) -> int:
    """An opener for `open`. A new file is private from the start, which changing its mode later would not ensure."""
    return os.open(path, flags, 0o600)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script for a shell's tab completion."""
    from click.shell_completion import shell_complete

    root = context.find_root().command
    # The script calls the program back with this variable set, which Click takes as a request for completions.
    shell_complete(root, {}, "conjugated", "_CONJUGATED_COMPLETE", f"{shell}_source")
