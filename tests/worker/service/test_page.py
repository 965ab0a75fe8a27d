"""The service's page, in Chromium."""

import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.process import ForkedProcess
from tests.support.programs import need
from tests.support.shop import START
from tests.support.waiting import PATIENCE, wait_until

MARKUP = "<img src=x onerror=\"document.title='run'\">&amp;#?"


@pytest.fixture
def page():
    """Afterwards, no script may have failed, and no request gone to another host."""
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need("chromium"))
        page, errors, hosts = browser.new_page(), [], set()
        page.set_default_timeout(1000 * PATIENCE)
        page.on("pageerror", errors.append)
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        yield page
        browser.close()
    assert (errors, hosts) == ([], {"127.0.0.1"})


def shelf(page, title):
    return page.get_by_role("region", name=title, exact=True)


def log_in(page, shop):
    page.goto(shop.url)
    page.get_by_label("token").fill(shop.token)
    page.get_by_role("button", name="Open").click()


def test_it_finds_an_item_by_its_title_and_a_user_by_its_id_and_follows_their_events(shop, page):
    log_in(page, shop)
    expect(page.locator("h1")).to_contain_text("users and")
    expect(page.locator("#freshness")).to_contain_text("behind the topic")

    page.get_by_role("searchbox").fill("BEST bre")
    page.locator("#found").get_by_role("link", name="Best bread").click()
    first = shelf(page, "Chosen together").get_by_role("listitem").first
    expect(first).to_contain_text(re.compile("Best butter.*goes with Best bread"))
    expect(shelf(page, "Audience").get_by_role("listitem")).to_have_count(10)

    page.get_by_role("searchbox").fill("u3")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("u3")
    expect(shelf(page, "For this user")).to_contain_text("chosen before")
    expect(shelf(page, "Trending")).to_contain_text("trending")
    shop.deployment.send([{"src": "u3", "dst": "lamp", "ts": START + 5000}])
    expect(shelf(page, "Latest events").get_by_role("link").first).to_have_text("Best lamp")


def test_ids_titles_and_tags_stay_text(shop, page):
    described = {"op": "tag", "title": f"title {MARKUP}", "tags": [MARKUP]}
    events = [described, {"src": MARKUP}, {"src": MARKUP, "dst": "pen"}]
    shop.deployment.send({"dst": f"item {MARKUP}", "ts": START + 6000} | one for one in events)
    log_in(page, shop)
    shelf(page, "Latest users").get_by_role("link", name=MARKUP).click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    shelf(page, "Latest events").get_by_role("link", name=f"title {MARKUP}").click()
    expect(page.locator("#facts")).to_contain_text(f"Item item {MARKUP} · {MARKUP}")
    expect(shelf(page, "Chosen together")).to_contain_text(f"goes with title {MARKUP}")
    assert (page.locator("img").count(), page.title()) == (0, "edgewake")


@pytest.mark.parametrize("own_file", [False, True])
def test_the_demo_keeps_a_stream_running_and_the_page_says_when_it_stops(page, tmp_path, own_file):
    file = tmp_path / "clicks.csv"
    file.write_text("src,dst,ts\n" + "".join(f"u{n % 7},a{n % 11},{n}\n" for n in range(50)))
    words = [str(file)] if own_file else ["--limit", "2000"]
    demo = ForkedProcess(
        ["demo", "--serve", "--http", "127.0.0.1:0", *words], tmp_path / "demo", {}
    )
    try:
        page.goto(wait_until(lambda: re.search(r"http://\S+", demo.stdout), "the address")[0])
        expect(shelf(page, "Trending").get_by_role("listitem")).to_have_count(10)
        before = shelf(page, "Latest users").text_content()
        expect(shelf(page, "Latest users")).not_to_have_text(before)
        if own_file:  # which has been sent to its end, and is then dated anew
            expect(page.locator("#freshness")).to_contain_text(re.compile(r"event \d+ s ago"))
        demo.stop()
        expect(page.locator("#freshness")).to_have_text("not updating")
    finally:
        demo.kill()
