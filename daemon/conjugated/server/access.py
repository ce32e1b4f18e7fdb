"""Who may do what: CURVE keys with rights, from a file that can change while the daemon runs."""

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


class ClientEntry(Section):
    key: str
    right: Literal["read", "write", "admin"]
    name: str = ""


class ClientsFile(Section):
    clients: list[ClientEntry] = []  # noqa: RUF012 (msgspec copies it)


def read_rights(path: Path) -> dict[str, Right]:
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
    def __init__(self, context: zmq.Context[Socket], security: Security) -> None:
        self.keys = None
        self.sockets: list[Socket] = []
        self._rejections = Tally("key_rejected")
        if security.key and security.clients:
            self.keys = read_key_pair(security.key)
            if Path(security.key).stat().st_mode & 0o077:
                raise SettingsError(f"others can read the secret key {security.key}: run chmod 600 on it")
            self._path = Path(security.clients)
            self._version = self._file_version()
            self._rights = read_rights(self._path)
            # Bound before any listener: without a handler here, CURVE lets every key in.
            self.sockets.append(context.socket(zmq.REP))
            self.sockets[0].linger = 0
            self.sockets[0].bind("inproc://zeromq.zap.01")

    def right_of(self, frame: zmq.Frame) -> Right:
        """Looked up for every message, since a connection outlives the revocation of its key."""
        return self._rights.get(str(frame.get("User-Id")), Right.NONE) if self.keys else Right.ADMIN

    def answer_handshakes(self) -> None:
        handler = self.sockets[0]
        while handler.poll(0):
            version, request, socket_name, address, _, mechanism, *credentials = handler.recv_multipart()
            key = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
            admitted = self._rights.get(key.decode(), Right.NONE) >= _NEEDED[socket_name]
            if not admitted:
                self._rejections.add(
                    1, time.time(), key=key.decode(), address=address.decode(), socket=socket_name.decode()
                )
            handler.send_multipart([version, request, b"200" if admitted else b"400", b"", key, b""])

    def _file_version(self) -> tuple[int, ...] | None:
        try:
            found = self._path.stat()
        except OSError:
            return None
        return found.st_ino, found.st_size, found.st_ctime_ns

    def reload(self) -> bool:
        """Reads the file again if it changed. Gives whether any key was revoked."""
        if not self.keys or (version := self._file_version()) == self._version:
            return False
        self._version, before = version, self._rights
        try:
            self._rights = read_rights(self._path)
        except (SettingsError, OSError) as error:
            # Locking everyone out over a typo would lose data; but the edit may have been a revocation.
            log(logging.ERROR, "clients_not_reloaded", cause=str(error), effect="the earlier rights still hold")
        else:
            log(logging.INFO, "clients_reloaded", keys=len(self._rights))
        return not before.keys() <= self._rights.keys()
