"""Chromium, against a live daemon."""

import http.server
import re
import subprocess
import threading
import time
import urllib.parse

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import COMMAND, counts, program, wait_until
from tests.server.test_http import AWKWARD
from tests.storage.every_kind import feed

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def page(browser):
    """Fails the test on any console error, dialog or request that leaves loopback."""
    with browser.new_context() as context:
        page = context.new_page()
        page.faults = []
        page.on("console", lambda message: message.type == "error" and page.faults.append(message.text))
        page.on("pageerror", lambda error: page.faults.append(str(error)))
        page.on("dialog", lambda dialog: page.faults.append("a dialog"))
        page.on("request", lambda request: "//127.0.0.1:" in request.url or page.faults.append(request.url))
        yield page
        assert page.faults == []


def of_stream(url, name):
    return f"{url}/#/stream?{urllib.parse.urlencode({'name': name})}"


def test_every_view_of_the_demo_at_desktop_and_phone_width(page):
    with subprocess.Popen([*COMMAND, "demo"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as demo:
        try:
            url = re.search(r"http://\S+\d", demo.stdout.readline())[0]
            page.goto(url)
            expect(page.get_by_text("15 streams")).to_be_visible()
            for name in page.locator(".window a").all_text_contents():
                page.goto(of_stream(url, name))
                expect(page.get_by_role("heading", name=name)).to_be_visible()
                expect(page.locator("canvas")).to_have_count(2)
                for width in (390, 1360):
                    page.set_viewport_size({"width": width, "height": 900})
                    wait_until(lambda: page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth"))
            page.get_by_role("link", name="Compare").click()
            page.get_by_label("Streams to compare").fill("checkout.*")
            page.keyboard.press("Enter")
            expect(page.locator("tbody tr:has(.swatch)")).to_have_count(3)
            expect(page.locator("canvas")).to_be_visible()
            page.get_by_role("link", name="Alerts").click()
            expect(page.get_by_text("P(p > 0.02) above 0.95").first).to_be_visible()
            page.get_by_role("link", name="Health").click()
            expect(page.get_by_text("Healthy")).to_be_visible()
            expect(page.locator("canvas")).to_be_visible()
            page.goto("about:blank")
        finally:
            demo.terminate()
        assert [line for line in demo.stderr if not (line.startswith("{") and '"info"' in line)] == []
    assert demo.returncode == 0


def test_streams_with_little_or_no_data_and_ones_that_are_gone(page, daemon):
    with daemon.client() as client:
        feed(client)
        client.create("no dimension", "multivariate_normal")
        client.observe_many(["one value", "one label"], [1.0, "a"])
        for name, count in counts(client).items():
            page.goto(of_stream(daemon.url, name))
            expect(page.locator(".tile strong").first).to_have_text("0" if "window" in name else str(count))
        client.delete(name)
        expect(page.get_by_text("there is no stream")).to_be_visible()
        page.goto(f"{daemon.url}/#/compare?pattern=*")
        expect(page.get_by_text("no parameter in common")).to_be_visible()
        assert client.status()["internal_errors"] == 0


def test_an_observation_shows_within_a_second(page, daemon):
    with daemon.client() as client:
        client.observe("x", 1.0)
        for url, place in (
            (daemon.url, ".window .row > :nth-child(4)"),
            (of_stream(daemon.url, "x"), ".tile strong >> nth=0"),
        ):
            page.goto(url)
            waits = []
            for _ in range(5):
                expect(page.locator(place)).to_have_text(str(count := client.query("x").count))
                client.observe("x", float(count))
                start = time.monotonic()
                wait_until(lambda place=place, count=count: page.locator(place).text_content() == str(count + 1))
                waits.append(time.monotonic() - start)
            print(f"worst {max(waits):.2f} s")
            assert np.median(waits) < 1


@pytest.mark.parametrize("name", AWKWARD[:2])
def test_names_and_labels_stay_text(page, daemon, name):
    with daemon.client() as client:
        client.observe_many([name, name, "other", "other"], [name, "plain", name, "plain"])
    page.goto(daemon.url)
    for each in (name, "other"):
        page.get_by_label(f"Select {each}").check()
    page.get_by_role("link", name="Compare 2").click()
    expect(page.locator(".u-label").nth(1)).to_have_text(name)
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    expect(page.get_by_role("cell", name=name, exact=True)).to_be_visible()
    expect(page.locator(".range b")).to_have_count(2)
    expect(page.locator("main img")).to_have_count(0)


def test_a_hundred_thousand_streams_by_keyboard_and_by_url(page, daemon):
    with daemon.client() as client:
        client.observe_many([f"sensor.{number:05}" for number in range(100_000)], np.arange(100_000.0) % 70_000)
    page.goto(daemon.url)
    expect(page.get_by_text("100,000 streams")).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("End")
    expect(page.locator(".row.current a")).to_have_text("sensor.99999")
    expect(page.locator(".row.current")).to_be_in_viewport(ratio=0.9)
    assert page.locator(".row").count() < 40
    page.get_by_role("button", name="MLE").click()
    page.keyboard.press("/")
    page.keyboard.type("999")
    page.reload()
    expect(page.locator(".window a").first).to_have_text("sensor.69999")
    for key in ("/", "Enter", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text("sensor.69998")
    page.keyboard.press("4")
    expect(page.get_by_text("Healthy")).to_be_visible()


def test_the_theme_follows_the_system_until_it_is_switched(page, daemon):
    page.emulate_media(color_scheme="dark")
    page.goto(daemon.url)
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 24)")
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 248)")


def test_it_asks_for_a_token_and_says_when_it_is_disconnected(page, daemons):
    daemon = daemons(f'[http]\nread_token = "{"r" * 16}"').start()
    page.goto(daemon.url)
    page.get_by_label("Token").fill("r" * 16)
    page.keyboard.press("Enter")
    expect(page.get_by_text("No streams yet")).to_be_visible()
    daemon.kill()
    expect(page.get_by_role("alert")).to_contain_text("Disconnected")
    daemon.start()
    expect(page.get_by_role("alert")).to_be_hidden()
    page.faults[:] = [fault for fault in page.faults if "Failed to load resource" not in fault]  # Chromium's own.


def test_a_page_from_another_origin_can_neither_read_nor_write(page, daemon):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        attempt = "([url, options]) => fetch(url, options).then((response) => response.text(), () => 'blocked')"
        write = {"method": "POST", "mode": "no-cors", "body": '{"stream": "x", "value": 1}'}
        page.evaluate(attempt, [f"{daemon.url}/v1/observe", write])
        assert page.evaluate(attempt, [f"{daemon.url}/metrics", {}]) == "blocked"
        other.shutdown()
    page.goto("about:blank")
    page.faults.clear()
    with daemon.client() as client:
        assert counts(client) == {}
