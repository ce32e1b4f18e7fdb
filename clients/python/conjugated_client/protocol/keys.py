"""CURVE keys, in ZeroMQ's certificate files."""

import os
from pathlib import Path
from typing import NamedTuple

import zmq
from zmq.utils import z85

from .errors import Forbidden, brief

KeyFile = str | os.PathLike[str]


class KeyPair(NamedTuple):
    public: bytes
    secret: bytes


def _certificate(path: KeyFile) -> tuple[bytes, bytes | None]:
    from zmq.auth import load_certificate  # Slow to import, and most clients have no key.

    try:
        return load_certificate(Path(path))
    except (OSError, ValueError) as error:
        raise Forbidden(f"cannot read the key file {os.fspath(path)}: {error}") from None


def checked_key(key: bytes) -> bytes:
    if len(key) != 40 or not set(key) <= set(z85.Z85CHARS):
        raise Forbidden(f"a key is 40 characters of Z85 text; got {brief(key.decode(errors='replace'))}")
    return key


def read_key_pair(path: KeyFile) -> KeyPair:
    _, secret = _certificate(path)
    if secret is None:
        raise Forbidden(f"{os.fspath(path)} holds only a public key; the secret one is in the .key file")
    return KeyPair(zmq.curve_public(checked_key(secret)), secret)


def read_public_key(key: KeyFile) -> bytes:
    """From a file, or the key's own 40 characters."""
    if isinstance(key, str) and len(key) == 40 and not os.path.exists(key):
        return checked_key(key.encode())
    return checked_key(_certificate(key)[0])
