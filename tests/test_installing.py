"""The package as users install it. Each install compiles the kernels afresh, so that part runs only as a soak."""

import re
import subprocess
import sys
import urllib.request
import zipfile

import pytest

from conjugated_client import Client
from tests.harness import ROOT, counts, wait_until

UV = [sys.executable, "-m", "uv", "--quiet"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([*UV, "build", "--wheel", "--out-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_dashboard_and_the_type_markers(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {
        "conjugated_dashboard/static/index.html",
        "conjugated_dashboard/static/uplot/LICENSE",
        "conjugated_client/py.typed",
    } <= names


@pytest.mark.parametrize("version", ["3.11", "3.13"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_runs_the_demo_with_its_dashboard(soak, wheel, tmp_path, version, source):
    if not soak:
        pytest.skip("runs with --soak")
    subprocess.run([*UV, "venv", "--python", version, "venv"], cwd=tmp_path, check=True)
    package = wheel if source == "wheel" else f"git+file://{ROOT}"
    subprocess.run([*UV, "pip", "install", "--python", "venv", package], cwd=tmp_path, check=True)
    with subprocess.Popen(["venv/bin/conjugated", "demo"], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as demo:
        try:
            url, endpoint = (re.search(r"\w+://[\d.:]+", demo.stdout.readline())[0] for _ in range(2))
            assert b"main.js" in urllib.request.urlopen(url).read()
            assert b"uPlot" in urllib.request.urlopen(f"{url}/uplot/uPlot.iife.min.js").read()
            with Client(endpoint) as client:
                wait_until(lambda: len(counts(client)) == 15)
        finally:
            demo.terminate()
    assert demo.returncode == 0
