"""The packages as users install them: the whole product, and the client alone.

Installing fetches every dependency, and compiles the kernels afresh, so that part runs only as a soak.
"""

import email
import re
import subprocess
import sys
import tomllib
import urllib.request
import zipfile

import pytest

from conjugated_client import Client
from tests.harness import ROOT, counts, wait_until

UV = [sys.executable, "-m", "uv", "--quiet"]
CLIENT = ROOT / "clients" / "python"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([*UV, "build", "--wheel", "--out-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def client_wheel(tmp_path_factory):
    """It is built from the source distribution, which must therefore be complete too."""
    folder = tmp_path_factory.mktemp("client-dist")
    subprocess.run([*UV, "build", "--out-dir", folder, CLIENT], check=True)
    return next(folder.glob("*.whl"))


def files_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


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


def test_the_clients_wheel_is_typed_and_has_three_dependencies(client_wheel):
    files = files_of(client_wheel)
    (metadata,) = (email.message_from_bytes(files[name]) for name in files if name.endswith("/METADATA"))
    assert {re.match(r"\w+", line)[0] for line in metadata.get_all("Requires-Dist")} == {"msgspec", "numpy", "pyzmq"}
    assert "conjugated_client/py.typed" in files


def test_both_wheels_hold_the_same_client_so_either_can_be_installed_over_the_other(wheel, client_wheel):
    alone = {name: content for name, content in files_of(client_wheel).items() if ".dist-info/" not in name}
    bundled = {name: content for name, content in files_of(wheel).items() if name.startswith("conjugated_client/")}
    assert alone == bundled


def test_both_packages_state_the_same_version_requirements_and_licence():
    whole, client = (tomllib.loads((folder / "pyproject.toml").read_text())["project"] for folder in (ROOT, CLIENT))
    assert (client["version"], client["requires-python"]) == (whole["version"], whole["requires-python"])
    assert set(client["dependencies"]) <= set(whole["dependencies"])
    assert (CLIENT / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()


ROUND_TRIP = """
import sys
from conjugated_client import Client
with Client(sys.argv[1]) as client:
    client.observe("colour", "赤")
    print(client.query("colour"))
"""


def install(folder, package):
    subprocess.run([*UV, "pip", "install", "--compile-bytecode", "--python", "venv", package], cwd=folder, check=True)


def output_of(folder, *command):
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_the_client_alone_takes_under_100_megabytes_and_works(soak, request, tmp_path):
    if not soak:
        pytest.skip("runs with --soak")
    subprocess.run([*UV, "venv", "--python", sys.executable, "venv"], cwd=tmp_path, check=True)
    install(tmp_path, CLIENT)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    names = {folder.name.partition("-")[0] for folder in packages.glob("*.dist-info")}
    assert names == {"conjugated_client", "msgspec", "numpy", "pyzmq"}
    size = sum(file.stat().st_size for file in packages.rglob("*") if file.is_file())
    print(f"the client and its dependencies take {size / 1e6:.1f} MB")
    assert size < 100e6
    endpoint = request.getfixturevalue("daemon").endpoint
    assert "colour: categorical, count 1" in output_of(tmp_path, "venv/bin/python", "-c", ROUND_TRIP, endpoint)


@pytest.mark.parametrize("version", ["3.11", "3.13"])
@pytest.mark.parametrize(
    "platform", ["x86_64-unknown-linux-musl", "aarch64-unknown-linux-musl", "x86_64-pc-windows-msvc"]
)
def test_the_client_needs_no_compiler_on_musl_or_windows(soak, request, tmp_path, platform, version):
    if not soak:
        pytest.skip("runs with --soak")
    options = ["--python-platform", platform, "--python-version", version, "--only-binary", ":all:"]
    package = request.getfixturevalue("client_wheel")
    subprocess.run([*UV, "pip", "install", "--dry-run", "--target", tmp_path, *options, package], check=True)


@pytest.mark.parametrize("order", [(ROOT, CLIENT), (CLIENT, ROOT)], ids=["client last", "client first"])
def test_both_packages_can_be_installed_together(soak, request, tmp_path, order):
    if not soak:
        pytest.skip("runs with --soak")
    subprocess.run([*UV, "venv", "--python", sys.executable, "venv"], cwd=tmp_path, check=True)
    for package in order:
        install(tmp_path, package)
    endpoint = request.getfixturevalue("daemon").endpoint
    output_of(tmp_path, "venv/bin/python", "-c", ROUND_TRIP, endpoint)
    shown = output_of(tmp_path, "venv/bin/conjugated", "query", "colour", "--endpoint", endpoint)
    assert "colour: categorical, count 1" in shown
