"""Runs a program that uses the client in a process of its own, since these tests are about whole processes."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap

PREAMBLE = """
import asyncio, gc, multiprocessing, os, random, signal, sys, threading, time
ENDPOINT, *ARGUMENTS = sys.argv[1:]
"""


def run(folder, source, endpoint, *arguments, seconds=60):
    """Gives the program's standard output and standard error. It must succeed, and is killed if it hangs.

    The program is a file, which spawned children can import.
    """
    script = folder / "program.py"
    script.write_text(PREAMBLE + textwrap.dedent(source))
    command = [sys.executable, script, endpoint, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as program:
        try:
            output, errors = program.communicate(timeout=seconds)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(program.pid, signal.SIGKILL)
    assert program.returncode == 0, errors
    return output, errors
