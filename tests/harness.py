"""Real daemons, plain sockets and public data for the tests."""

import contextlib
import http.client
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import msgpack
import pytest
import zmq

from benchmarks.servers import free_ports
from conjugated_client import Client, ConjugatedError

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "conjugated"]
START_SECONDS = 120  # The first start compiles the kernels.


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing")
    pytest.skip(f"{what} is missing")


def public_data(name):
    path = ROOT.parent / "shared" / "data" / name
    return path if path.exists() else missing(f"the public data file {name}")


def program(name):
    return shutil.which(name) or missing(f"the program {name}")


def nist(name):
    """A NIST reference file's header lines, and its data as rows of numbers."""
    lines = public_data(f"nist/{name}.dat").read_text().splitlines()
    start = max(number for number, line in enumerate(lines) if line.startswith("Data:"))
    rows = [[float(item) for item in line.split()] for line in lines[start + 1 :] if line.strip("- \t")]
    return lines[:start], rows


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result


def python(script, *arguments, **options):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=START_SECONDS, **options)


def conjugated(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=START_SECONDS, **options)


def patched(patch):
    """The `conjugated` command, after running some code that puts a fault into it."""
    return [sys.executable, "-c", f"{patch}\nfrom conjugated.cli import main\nmain()"]


def counts(client):
    table = client.table("*", ["count"])
    return dict(zip(table["stream"], table["count"], strict=True))


class Collected(list):
    """Fills itself from an iterator, on a thread, until the iterator's client closes."""

    def __init__(self, iterator):
        self.error = None
        threading.Thread(target=self._collect, args=[iterator], daemon=True).start()

    def _collect(self, iterator):
        try:
            for item in iterator:
                self.append(item)
        except ConjugatedError as error:
            self.error = error


class Plain:
    """A ZeroMQ socket used as a program in another language would."""

    def __init__(self, kind, port, **options):
        self.socket = zmq.Context.instance().socket(kind)
        for name, value in {"linger": 0, "rcvtimeo": 30_000, "sndtimeo": 30_000, **options}.items():
            setattr(self.socket, name, value)
        self.socket.connect(f"tcp://127.0.0.1:{port}")

    def send(self, message, *frames):
        self.socket.send_multipart([message if isinstance(message, bytes) else msgpack.packb(message), *frames])

    def receive(self):
        return msgpack.unpackb(self.socket.recv())

    def ask(self, message, *frames):
        self.send(message, *frames)
        return self.receive()


class DaemonProcess:
    """`conjugated serve` on ports and a folder of its own, which stay the same across restarts."""

    def __init__(self, folder, settings="", command=COMMAND):
        self.folder, self.command = Path(folder), command
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data, self.log_file = self.folder / "data", self.folder / "log"
        self.settings_file = self.folder / "settings.toml"
        self.settings_file.write_text(settings)
        self.port = free_ports()
        self.endpoint = f"tcp://127.0.0.1:{self.port}"
        self.url = f"http://127.0.0.1:{self.port + 3}"
        self.process = None
        self._sockets = []

    def spawn(self, **options):
        flags = ["--config", self.settings_file, "--data", self.data, "--port", self.port]
        with self.log_file.open("ab") as log:
            command = [*self.command, "serve", *map(str, flags)]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, cwd=ROOT, **options)
        return self

    def start(self, **options):
        return self.spawn(**options).until_ready()

    def until_ready(self):
        assert select.select([self.process.stdout], [], [], START_SECONDS)[0], "the daemon never got ready"
        assert b"ready" in self.process.stdout.readline(), self.log_file.read_text()
        return self

    def refusal_to_start(self):
        self.log_file.write_text("")
        assert self.spawn().wait() == 1
        assert "Traceback" not in self.log_file.read_text()
        return self.log_file.read_text()

    def wait(self):
        self.process.stdout.close()
        return self.process.wait(START_SECONDS)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.wait()

    def kill(self):
        return self.stop(signal.SIGKILL)

    def restart(self):
        self.kill()
        return self.start()

    def client(self, **options):
        return Client(self.endpoint, **options)

    def plain(self, kind=zmq.REQ, **options):
        offset = {zmq.PUSH: 1, zmq.SUB: 2}.get(kind, 0)
        self._sockets.append(Plain(kind, self.port + offset, **options))
        return self._sockets[-1]

    def http(self, path, body=None, **headers):
        """The status and the text. With a body it is a POST."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port + 3, timeout=30)) as connection:
            content = body if body is None or isinstance(body, bytes) else json.dumps(body)
            connection.request(
                "GET" if body is None else "POST",
                path,
                content,
                {key.replace("_", "-"): value for key, value in headers.items()},
            )
            response = connection.getresponse()
            return response.status, response.read().decode()

    def events(self, name):
        lines = [json.loads(line) for line in self.log_file.read_text().splitlines() if line.startswith("{")]
        return [line for line in lines if line["event"] == name]

    def close(self):
        for plain in self._sockets:
            plain.socket.close()
        if self.process is not None:
            self.kill()
