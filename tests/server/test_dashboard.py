"""The pages, in Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.support import DIM, QUERY

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH, or its path in CHROMIUM")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """A page that must raise no error, break no content policy and ask only its own server for anything."""
    page, faults, hosts = browser.new_page(), [], set()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on(
        "request", lambda request: request.url.startswith("http") and hosts.add(request.url.split("/")[2])
    )
    yield page
    page.close()
    assert not faults
    assert len(hosts) == 1


def search(page, index, target):
    page.select_option("#index", index)
    page.fill("#target", target)
    page.click("#search")


def test_it_shows_indexes_traffic_and_the_rounds_of_a_query(api, page):
    api.ok("docs/search", vector=QUERY)
    page.goto(api.server.url)
    expect(page.locator("#indexes tr", has_text="large")).to_contain_text("20,000")
    expect(page.locator("#latency b")).to_contain_text("s")
    search(page, "docs", "[1, 2]")
    expect(page.locator("#query-error")).to_have_text("expected 8 values, got 2")
    page.select_option("#index", "large")
    page.fill("#recall", "0.8")
    page.click("#pick")
    expect(page.locator("#hits tbody tr")).to_have_count(10)
    expect(page.locator("#rounds li").first).to_contain_text("woken")
    expect(page.locator("#rounds i")).to_have_count(api.ok("large/explain", id=0, recall=0.8)["parts"])


def test_names_and_metadata_stay_text_and_ids_keep_their_digits(api, page):
    name, markup = "<img src=x> & co", "<img src=x onerror=alert(1)><b>bold</b>"
    api.put(f"/indexes/{name}", json={"dim": DIM})
    items = [{"id": 2**53 + row, "vector": QUERY, "metadata": {"title": markup}} for row in (1, 3)]
    api.ok(f"{name}/upsert", items=items)
    page.goto(api.server.url)
    search(page, name, str(2**53 + 3))
    expect(page.locator("#hits tbody td")).to_have_text([str(2**53 + 1), "0.0000", f'{{"title":"{markup}"}}'])
    expect(page.locator("#indexes")).to_contain_text(name)
    expect(page.locator("main img")).to_have_count(0)
    api.delete(f"/indexes/{name}")


def test_it_asks_for_a_key(keyed, page):
    page.goto(keyed.server.url)
    page.fill("#key", "wrong")
    page.press("#key", "Enter")
    expect(page.locator("#key-error")).to_contain_text("does not know")
    page.fill("#key", "read-secret")
    page.press("#key", "Enter")
    expect(page.locator("#indexes")).to_contain_text("docs")


def test_the_api_reference_needs_no_other_host(api, page):
    page.goto(f"{api.server.url}/docs")
    expect(page.get_by_text("Find the nearest items to one vector")).to_be_visible()
