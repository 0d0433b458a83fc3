#!/usr/bin/env python3
"""Takes headless Chromium through the collector's page, as a person would go, and saves pictures."""

import argparse
import csv
import io
import json
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Dialog, Page, expect, sync_playwright

AWKWARD_NAMES = [
    "<script>",
    "<script>alert(1)</script>",
    "\"'><img src=x onerror=alert(1)>",
    "hall 2/row  7/#3?a=b&c",
    "100%25\\nœud+节点",
    "..",
]
REFRESH_MS = 10_000
LOOPBACK = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]


class Daemon:
    """A running `gpuvitals`, with what it has printed."""

    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self.process = process
        self.log = log

    def word_after(self, words: str) -> str:
        while not (found := re.search(re.escape(words) + r"(\S+)\n", self.log.read_text())):
            assert self.process.poll() is None, self.log.read_text()
            time.sleep(0.1)
        return found[1]

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()


@contextmanager
def daemon(*command: str) -> Iterator[Daemon]:
    with tempfile.NamedTemporaryFile() as log:
        running = Daemon(subprocess.Popen(command, stdout=log, stderr=log), Path(log.name))
        try:
            yield running
        finally:
            running.stop()


@contextmanager
def watched(page: Page, address: str) -> Iterator[None]:
    """Fails on any error, dialogue, breach of the content policy or request to elsewhere."""
    seen: list[str] = []

    def dismiss(dialog: Dialog) -> None:
        seen.append(dialog.message)
        dialog.dismiss()

    page.on("console", lambda message: seen.append(message.text))
    page.on("pageerror", lambda error: seen.append(error.message))
    page.on("dialog", dismiss)
    page.on("request", lambda it: None if it.url.startswith(address) else seen.append(it.url))
    yield
    assert not seen, seen


def look(page: Page, picture: Path) -> None:
    """Saves the page in both colour schemes, and checks that it fits a telephone."""
    for width in (360, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width, page.url
        if width == 360:
            page.screenshot(path=f"{picture}-phone.png", full_page=True)
    page.emulate_media(color_scheme="dark")
    page.screenshot(path=f"{picture}-dark.png", full_page=True)
    page.emulate_media(color_scheme="light")
    page.screenshot(path=f"{picture}.png", full_page=True)


def from_the_overview_to_a_finding_to_a_node(page: Page, address: str, pictures: Path) -> None:
    response = page.goto(address)
    assert response and response.headers["content-encoding"] == "gzip"
    assert "default-src 'none'" in response.headers["content-security-policy"]
    heading = page.get_by_role("heading", level=1)
    expect(heading).to_have_text("The rollout of driver 580.65.06 must stop, and 1 node is faulty")
    expect(page.locator(".notices")).to_contain_text("imulated")
    expect(page.locator(".map .cell.bad")).to_have_attribute("title", re.compile("sim0057.*faulty"))
    look(page, pictures / "overview")

    page.get_by_label("Colour the map by").get_by_role("link", name="driver").click()
    expect(page.locator(".map .cell", has_text="B")).to_have_count(25)

    page.get_by_role("link", name="slower after driver 580.65.06").first.click()
    affected, control = (
        page.locator(f".plot path.median.{role}").evaluate("path => path.getBBox().height")
        for role in ("affected", "control")
    )
    assert affected > 50 and 0 < control < 15, "only the upgraded nodes should step up"
    look(page, pictures / "finding")

    link = page.get_by_role("row").filter(has_text="affected").get_by_role("link").first
    name = link.inner_text()
    link.press("Enter")
    expect(heading).to_contain_text(f"{name} is degraded")
    expect(page.locator(".gpus li")).to_have_count(8)
    expect(page.locator(".timeline")).to_contain_text("580.65.06")
    look(page, pictures / "node")

    page.locator("#results summary").first.click()
    page.locator("#results td a").first.click()
    expect(page.locator("#plot .plot path.own")).to_have_count(8)
    expect(page.locator("#plot .legend")).to_contain_text("580.65.06")
    look(page, pictures / "plot")
    for link, picture in [("Report for a vendor", "report"), (re.compile(r"^All \d"), "history")]:
        page.get_by_role("link", name=link).click()
        expect(page.locator("main")).to_contain_text("580.65.06")
        look(page, pictures / picture)
        page.go_back()

    page.keyboard.press("/")
    page.keyboard.type("sim0057\n")
    page.get_by_role("link", name="sim0057").last.click()
    expect(heading).to_contain_text("sim0057 is faulty")
    expect(page.locator("#history")).to_contain_text("Xid 63")

    for section in ("Findings", "Rollouts", "Nodes"):
        page.get_by_label("Sections").get_by_role("link", name=section).click()
        expect(page).to_have_title(f"{section} · gpuvitals")
        look(page, pictures / section.lower())
    page.get_by_label("Sections").get_by_role("link", name="Outliers").click()
    expect(page.get_by_role("row")).to_have_count(51)
    look(page, pictures / "outliers")


def import_awkward_nodes(binary: str, collector: str) -> None:
    """Each has its name in every other column too, and fails after an upgrade."""
    table = io.StringIO()
    rows = csv.writer(table)
    named = ["node", "rack", "gpu", "gpu_model", "stack", "case", "message"]
    rows.writerow([*named, "time", "status", "version.<b>"])
    for name in AWKWARD_NAMES:
        for age, status, version in [(120, "pass", "<i>"), (60, "fail", name)]:
            rows.writerow([*[name] * len(named), int(time.time()) - age, status, version])
    command = [binary, "import", "-", "--collector", collector]
    subprocess.run(command, input=table.getvalue().encode(), check=True, capture_output=True)


def a_refresh_keeps_the_readers_place(page: Page, binary: str, collector: str) -> None:
    """The new racks come before the one that has the focus."""
    page.set_viewport_size({"width": 1280, "height": 500})
    page.get_by_role("searchbox").fill("half a wo")
    page.locator("summary").click()
    link = page.get_by_role("link", name="rack01")
    link.focus()
    page.evaluate("scrollTo(0, document.querySelector('#map').offsetTop)")
    top = "link => Math.round(link.getBoundingClientRect().top)"
    before = link.evaluate(top)

    import_awkward_nodes(binary, collector)
    page.clock.run_for(REFRESH_MS)
    expect(page.locator(".notices")).to_contain_text("Partly simulated")
    expect(link).to_be_focused()
    assert abs(link.evaluate(top) - before) <= 1
    expect(page.locator("details")).to_have_attribute("open", "")
    expect(page.get_by_role("searchbox")).to_have_value("half a wo")

    titles = page.locator("main h3")
    refreshed = titles.all_inner_texts()
    page.reload()
    assert refreshed == titles.all_inner_texts()


def awkward_names_stay_text(page: Page, address: str) -> None:
    def expect_no_markup() -> None:
        expect(page.locator("main :is(script, img, i:not(.icon))")).to_have_count(0)

    for name in AWKWARD_NAMES:
        page.goto(address)
        page.locator(".map").get_by_role("link", name=name, exact=True).click()
        expect(page.get_by_role("heading", level=1)).to_have_text("1 node")
        expect_no_markup()
        page.get_by_role("link", name=name, exact=True).first.click()
        expect(page.locator("h1 .name")).to_have_js_property("textContent", name)
        expect_no_markup()
        data = page.request.get(page.get_by_role("link", name="JSON").evaluate("a => a.href"))
        assert json.loads(data.text())["nodes"][0]["name"] == name
        page.locator("#results td a").first.click()
        expect(page.locator("#plot code")).to_have_js_property("textContent", name)
        expect_no_markup()
        page.locator("article h3 a").first.click()
        expect(page.get_by_role("heading", level=1)).to_contain_text(f"after <b> {name}")
        expect_no_markup()
    for path in ("", "?map=<b>", "findings", "rollouts"):
        page.goto(address + path)
        expect(page.locator("main")).to_contain_text("<script>alert(1)</script>")
        expect_no_markup()


def walk_the_demo(browser: Browser, binary: str, pictures: Path) -> None:
    with daemon(binary, "demo") as demo, browser.new_page() as page:
        address = demo.word_after("in a browser: ")
        page.clock.install()
        with watched(page, address):
            from_the_overview_to_a_finding_to_a_node(page, address, pictures)
            page.goto(address)
            a_refresh_keeps_the_readers_place(page, binary, demo.word_after("GPUVITALS_COLLECTOR="))
            awkward_names_stay_text(page, address)
        demo.stop()
        page.clock.run_for(REFRESH_MS)
        expect(page.get_by_role("alert")).to_contain_text("Out of date")


def sign_in(browser: Browser, binary: str, folder: str) -> None:
    database = ["--db", f"{folder}/fleet.db"]
    token = subprocess.check_output([binary, "token", "create", "read", *database], text=True)
    with daemon(binary, "collector", "--secure", *database, *LOOPBACK) as collector:
        address = collector.word_after("serving HTTP on ")
        for url, password, heading in [
            (address, "wrong", "Sign in"),
            (address, token.strip(), "No node has reported"),
            # As through an SSH tunnel.
            (address.replace("https", "http"), token.strip(), "No node has reported"),
        ]:
            with browser.new_page(
                ignore_https_errors=True, http_credentials={"username": "me", "password": password}
            ) as page:
                page.goto(url)
                expect(page.get_by_role("heading", level=1)).to_contain_text(heading)
                # The button is hidden until the script, which needs the token too, has run.
                expect(page.get_by_role("button")).to_have_count(int(password != "wrong"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("pictures", type=Path, help="a folder for the screenshots")
    args = parser.parse_args()
    chromium = shutil.which("chromium")
    if not chromium:
        raise SystemExit("there is no chromium on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        walk_the_demo(browser, args.binary, args.pictures)
        sign_in(browser, args.binary, folder)
    print(f"The page passed its walk. The pictures are in {args.pictures}.")


if __name__ == "__main__":
    main()
