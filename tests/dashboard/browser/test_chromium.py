"""An operator's visit, in real Chromium. `tox -e browser` runs it."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect, sync_playwright

from celery_wire import App
from tests.support import failures
from tests.support.dashboard import TOKEN
from tests.support.waiting import TIMEOUT

MARKUP = "<img src=x onerror=alert(1)>"
# Without these, Chromium calls its maker's servers.
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def page():
    chromium = shutil.which("chromium")
    assert chromium, "this test needs `chromium` on PATH"
    with sync_playwright() as playwright:
        arguments = [*OFFLINE, "--disable-gpu", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=chromium, args=arguments)
        page = browser.new_page(color_scheme="light")
        page.set_default_timeout(TIMEOUT * 1000)
        expect.set_options(timeout=TIMEOUT * 1000)
        yield page
        browser.close()


def keep_failure(app, cause, task, **more):
    """In another thread, since Playwright has an event loop in this one."""
    with ThreadPoolExecutor() as pool:
        pool.submit(failures.keep, app, [cause], task, **more).result()


def test_an_operator_retries_a_failure(redis_url, proxy_to, serve, stack, page):
    app, proxy = stack.enter_context(App(broker=redis_url)), proxy_to(redis_url)
    keep_failure(app, "Timeout('gateway')", "charge")
    keep_failure(app, MARKUP, MARKUP, traceback=MARKUP, argsrepr=MARKUP)
    client = serve(proxy.url)
    client.wait_for_metrics(queue_failed=2)
    page.goto(client.url)
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    page.wait_for_load_state()
    assert page.url == f"{client.url}/"

    # The console also gets whatever the Content-Security-Policy blocks.
    problems, addresses = [], []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: problems.append(dialog.message))
    page.on("request", lambda request: addresses.append(request.url))
    page.reload()
    assert page.evaluate("Object.keys(Chart.instances).length") == 4
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.get_by_label("Switch between light and dark").click()
    expect(page.locator("body")).not_to_have_css("background-color", light)

    page.get_by_role("navigation").get_by_role("link", name="Failed").click()
    page.wait_for_url("**/tasks/failed")
    expect(page.locator("#tasks").get_by_role("link", name=MARKUP)).to_be_visible()
    page.get_by_label("Select charge").press("Space")
    page.keyboard.type("/half typed")
    keep_failure(app, "Timeout('later')", "later")
    expect(page.locator("#groups")).to_contain_text("later")
    expect(page.get_by_role("searchbox")).to_be_focused()
    expect(page.get_by_role("searchbox")).to_have_value("half typed")
    expect(page.get_by_label("Select charge")).to_be_checked()

    page.get_by_role("button", name="Retry selected").press("Enter")
    page.wait_for_url("**/changes/*")
    page.get_by_role("button", name="Retry 1 failed task").click()
    expect(page.get_by_role("heading", name="Retried 1 failed task")).to_be_visible()
    assert failures.reasons(app) == [MARKUP, "Timeout('later')"]
    client.wait_for_metrics(queue_ready=1)

    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("/tasks/failed", "/tasks/waiting", f"/task?id=id-{MARKUP}", "/"):
        page.goto(client.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    proxy.refuse()
    expect(page.get_by_text("The broker cannot be reached.")).to_be_visible()
    proxy.restore()
    expect(page.locator("#queue-celery")).to_contain_text("no worker")
    assert problems == []
    assert all(address.startswith(f"{client.url}/") for address in addresses)
