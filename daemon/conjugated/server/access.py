"""Who may do what: CURVE keys with rights, from a file that can change while the daemon runs.

A key is checked twice. When a client connects, ZeroMQ asks this module whether to let it in, by the ZeroMQ
Authentication Protocol (ZAP). The answer names the key as the connection's user id, which ZeroMQ then attaches to
every message, so that each request is checked against the rights of that moment.
"""

import logging
import stat
import time
from pathlib import Path
from typing import Literal

import zmq
from zmq.utils import z85

from conjugated_client.protocol.errors import ConjugatedError
from conjugated_client.protocol.keys import checked_key, read_key_pair

from ..config import Section, Security, SettingsError, read_toml
from ..logs import Tally, log
from ..service.engine import Right
from .sockets import Socket

# What a key needs even to connect to each socket.
_NEEDED = {b"commands": Right.READ, b"push": Right.WRITE, b"updates": Right.READ}
# ZAP fixes this address and these status codes.
_ZAP_ENDPOINT = "inproc://zeromq.zap.01"
_ADMITTED = b"200"
_REJECTED = b"400"


class ClientEntry(Section):
    """One client's public key and its right. The name is only for whoever reads the file."""

    key: str
    right: Literal["read", "write", "admin"]
    name: str = ""


class ClientsFile(Section):
    """The file that `security.clients` names."""

    clients: list[ClientEntry] = []  # noqa: RUF012 (msgspec copies it)


def read_rights(path: Path) -> dict[str, Right]:
    """The right of each key in a clients file. Raises `SettingsError` if the file is wrong or unsafe."""
    entries = read_toml(path, ClientsFile).clients
    if path.stat().st_mode & stat.S_IWOTH:
        raise SettingsError(f"anyone may edit {path}, and so grant any right: run chmod 600 on it")
    try:
        rights = {checked_key(entry.key.encode()).decode(): Right[entry.right.upper()] for entry in entries}
    except ConjugatedError as error:
        raise SettingsError(f"{path}: {error}") from None
    if len(rights) < len(entries):
        raise SettingsError(f"{path} lists a key twice")
    return rights


class Access:
    """The daemon's keys and its clients' rights. Without keys, everyone has every right."""

    def __init__(self, context: zmq.Context[Socket], security: Security) -> None:
        self.keys = None
        self.sockets: list[Socket] = []  # For the loop to watch: the ZAP handler, if there are keys.
        self._rejections = Tally("key_rejected")
        if security.key and security.clients:
            self.keys = read_key_pair(security.key)
            if Path(security.key).stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
                raise SettingsError(f"others can read the secret key {security.key}: run chmod 600 on it")
            self._path = Path(security.clients)
            self._version = self._file_version()
            self._rights = read_rights(self._path)
            # Bound before any listener: without a handler here, CURVE lets every key in.
            handler = context.socket(zmq.REP)
            self.sockets.append(handler)
            handler.linger = 0
            handler.bind(_ZAP_ENDPOINT)

    def right_of(self, frame: zmq.Frame) -> Right:
        """The right of a frame's sender. It is looked up each time, since a connection outlives a revocation."""
        if not self.keys:
            return Right.ADMIN
        key = str(frame.get("User-Id"))
        return self._rights.get(key, Right.NONE)

    def answer_handshakes(self) -> None:
        """Admits or rejects each client that is waiting to connect."""
        handler = self.sockets[0]
        while handler.poll(0):
            version, request, socket_name, address, _, mechanism, *credentials = handler.recv_multipart()
            key = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
            admitted = self._rights.get(key.decode(), Right.NONE) >= _NEEDED[socket_name]
            if not admitted:
                self._rejections.add(
                    1, time.time(), key=key.decode(), address=address.decode(), socket=socket_name.decode()
                )
            status = _ADMITTED if admitted else _REJECTED
            # After the status come its text, the user id, and metadata.
            handler.send_multipart([version, request, status, b"", key, b""])

    def _file_version(self) -> tuple[int, ...] | None:
        """Something that differs whenever the clients file has been edited or replaced."""
        try:
            found = self._path.stat()
        except OSError:
            return None
        return found.st_ino, found.st_size, found.st_ctime_ns

    def reload(self) -> bool:
        """Reads the file again if it changed. Gives whether any key was revoked."""
        if not self.keys:
            return False
        version = self._file_version()
        if version == self._version:
            return False
        self._version = version
        before = self._rights
        try:
            self._rights = read_rights(self._path)
        except (SettingsError, OSError) as error:
            # Locking everyone out over a typo would lose data; but the edit may have been a revocation.
            log(logging.ERROR, "clients_not_reloaded", cause=str(error), effect="the earlier rights still hold")
        else:
            log(logging.INFO, "clients_reloaded", keys=len(self._rights))
        revoked = before.keys() - self._rights.keys()
        return bool(revoked)
