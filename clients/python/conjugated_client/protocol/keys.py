"""CURVE keys, in ZeroMQ's certificate files."""

import os
from pathlib import Path
from typing import NamedTuple

import zmq
from zmq.utils import z85

from .errors import Forbidden, brief

KeyFile = str | os.PathLike[str]

_KEY_LENGTH = 40  # A key's 32 bytes, in Z85 text.


class KeyPair(NamedTuple):
    """Both keys are in Z85 text."""

    public: bytes
    secret: bytes


def _certificate(path: KeyFile) -> tuple[bytes, bytes | None]:
    """Return a file's public key, and its secret key if it has one."""
    from zmq.auth import load_certificate  # Slow to import, and most clients have no key.

    try:
        return load_certificate(Path(path))
    except (OSError, ValueError) as error:
        raise Forbidden(f"cannot read the key file {os.fspath(path)}: {error}") from None


def checked_key(key: bytes) -> bytes:
    """Return the key, or raise `Forbidden` if it is malformed."""
    if len(key) != _KEY_LENGTH or not set(key) <= set(z85.Z85CHARS):
        raise Forbidden(f"a key is 40 characters of Z85 text; got {brief(key.decode(errors='replace'))}")
    return key


def read_key_pair(path: KeyFile) -> KeyPair:
    """Read a secret key from its file, and derive the public one."""
    _, secret = _certificate(path)
    if secret is None:
        raise Forbidden(f"{os.fspath(path)} holds only a public key; the secret one is in the .key file")
    return KeyPair(zmq.curve_public(checked_key(secret)), secret)


def read_public_key(key: KeyFile) -> bytes:
    """Read a public key from a file, or take the key's own 40 characters."""
    if isinstance(key, str) and len(key) == _KEY_LENGTH and not os.path.exists(key):
        return checked_key(key.encode())
    public, _ = _certificate(key)
    return checked_key(public)
