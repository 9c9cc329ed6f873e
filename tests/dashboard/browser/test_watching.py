"""Are we behind? And the dashboard as a whole: keys, themes, phones, proxies."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.async_api import expect

from leasebus.store.operations import depths
from tests.dashboard.browser.looking import button, link, refresh_until, region, rows, visit
from tests.support.api import Queue, answer
from tests.support.ports import free_port
from tests.support.process import run
from tests.support.programs import need
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")

ADMIN_KEY = "an-admin-key-for-tests"


async def test_the_empty_state_shows_a_command_that_fills_it(page):
    await visit(page)
    command = await page.locator("pre").inner_text()

    need("curl")
    await asyncio.to_thread(run, "bash", "-c", command, env={"no_proxy": "*"})

    await refresh_until(page, link(page, "orders"))


async def test_queues_in_trouble_come_first_and_a_view_can_be_shared(page, http, clock):
    await Queue(http, "behind").fill(3)
    clock.advance(3 * 3600 + 12 * 60)
    for number in range(50):
        await Queue(http, f"a-{number:02}").configure()
    await Queue(http, "paused").configure()
    await Queue(http, "paused").pause()
    held, busy = Queue(http, "held"), Queue(http, "unheld")
    await held.reject(await held.deliver(group="g"))
    await held.send(group="g")
    await busy.reject(await busy.deliver())
    await busy.deliver(group="g")
    await busy.send(group="g")

    await visit(page)

    table = rows(page, "Queues")
    await expect(table.nth(0)).to_contain_text("1 group held")
    assert (await table.locator("a.name").all_inner_texts())[:5] == ["held", "unheld", "behind", "paused", "a-00"]
    await expect(table.nth(1)).not_to_contain_text("group")
    await expect(table.nth(2).locator("td")).to_contain_text(["behind", "3h 12m", "3", "0"])
    await button(page, "Next").click()
    await expect(table).to_have_count(4)

    await page.get_by_label("Filter queues").fill("H")
    await button(page, "Ready").click()
    await visit(page, page.url.partition("#/")[2])
    await expect(table.locator("a.name")).to_have_text(["behind", "held", "unheld"])


async def test_rates_are_the_counters_change_and_a_refresh_keeps_the_focus(page, queue):
    await queue.fill(100)
    await page.clock.pause_at(datetime.now(UTC) + timedelta(days=1))
    await visit(page)
    await link(page, "orders").focus()
    await queue.fill(40)
    deliveries = await queue.claim(25)
    await queue.act_on_all(deliveries[:20], "ack")
    await queue.act_on_all(deliveries[20:], "reject")

    await page.clock.fast_forward(10_000)

    await expect(region(page, "Messages a second").get_by_role("listitem")).to_have_text(
        ["In 4/s", "Out 2/s", "Errors 0.5/s"]
    )
    await expect(link(page, "orders")).to_be_focused()


async def test_the_overview_is_drawn_while_a_deep_queue_is_still_being_counted(page, service, http, monkeypatch):
    await Queue(http, "deep").fill(5)
    await Queue(http, "shallow").fill(1)
    read, may_count = service.queues.database.read, asyncio.Event()

    async def slow_to_count(operation, *arguments):
        if operation is depths.deep:
            await may_count.wait()
        return await read(operation, *arguments)

    monkeypatch.setattr("leasebus.queues.depths._LIMITS", [2])
    monkeypatch.setattr(service.queues.database, "read", slow_to_count)
    await page.clock.pause_at(datetime.now(UTC) + timedelta(days=1))  # so that no regular refresh comes

    await visit(page)

    deep = rows(page, "Queues").first.locator("td")
    await expect(deep.nth(2)).to_have_text("…")
    await expect(page.get_by_text("nothing is waiting")).to_have_count(0)
    await expect(page.get_by_text("Counting…", exact=True)).to_be_visible()
    may_count.set()
    await expect(deep.nth(2)).to_have_text("5")
    await expect(page.get_by_text("Live", exact=True)).to_be_visible()


async def test_a_lost_connection_is_announced_until_it_is_back(page, queue):
    await queue.send()
    await visit(page)

    await page.context.set_offline(True)
    await refresh_until(page, page.get_by_text("This page is out of date."))
    await expect(link(page, "orders")).to_be_visible()

    await page.context.set_offline(False)
    await refresh_until(page, page.get_by_text("Live", exact=True))
    await expect(page.get_by_text("This page is out of date.")).to_have_count(0)


@pytest.mark.settings(admin_key=ADMIN_KEY)
async def test_a_key_shows_what_it_may_read_until_it_is_revoked(page, http):
    await Queue(http, "shop").send()
    await Queue(http, "payroll").send()
    grants = [{"actions": ["read"], "queues": ["shop"]}]
    key = answer(await http.post("/keys", json={"name": "reader", "grants": grants}), 201)["key"]

    async def sign_in(key):
        await page.get_by_label("Key", exact=True).fill(key)
        await page.keyboard.press("Enter")

    await visit(page, "queues/shop")
    await sign_in("mistyped")
    await expect(page.get_by_text("That key is unknown")).to_be_visible()
    await sign_in(f"{key} ")
    await button(page, "Pause").click()
    await expect(page.get_by_text("This key may not manage on the queue 'shop'")).to_be_visible()
    assert key not in page.url and await page.evaluate("localStorage.length") == 0

    await link(page, "Routes").click()
    await expect(page.get_by_role("heading", name="Not allowed")).to_be_visible()
    await link(page, "Queues").click()
    await expect(rows(page, "Queues").locator("a.name")).to_have_text(["shop"])

    await http.delete("/keys/reader")
    await refresh_until(page, page.get_by_role("heading", name="Sign in"))
    await button(page, "Sign out").click()
    await expect(button(page, "Sign out")).to_be_hidden()
    await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert await page.evaluate("sessionStorage.length") == 0


class TestWithATransport:
    @pytest.fixture
    def settings(self):
        url = f"http://127.0.0.1:{free_port()}/hook"
        return {
            "transports": {"hook": {"type": "webhook", "queue": "orders", "url": url, "secret": "whsec_" + "A" * 32}}
        }

    async def test_one_that_is_down_says_why(self, page, http, queue):
        async def error():
            return answer(await http.get("/transports"))["transports"][0].get("error")

        await queue.send()
        reason = await until(error)
        await visit(page)

        await link(page, "1 transport down").click()

        await expect(region(page, "hook")).to_contain_text("down for")
        await expect(region(page, "hook")).to_contain_text(reason)


async def test_the_theme_follows_the_system_until_one_is_chosen(page):
    light, dark = "rgb(246, 247, 249)", "rgb(13, 15, 20)"
    await page.emulate_media(color_scheme="dark")
    await visit(page)
    await expect(page.locator("body")).to_have_css("background-color", dark)

    await button(page, "Switch between light and dark").click()
    await visit(page)

    await expect(page.locator("body")).to_have_css("background-color", light)


async def test_long_text_does_not_widen_a_phones_page(page, http):
    queue, id = Queue(http, "q" * 64), "i" * 128
    await queue.reject(await queue.deliver(id, name="n" * 255, group="g" * 128, payload="p" * 999), reason="r" * 999)
    await queue.send(group="g" * 128)
    await page.set_viewport_size({"width": 360, "height": 740})
    await visit(page)

    for fragment in ["", f"queues/{queue.name}", f"queues/{queue.name}/messages/{id}", "routes"]:
        await page.goto(f"/#/{fragment}")
        await expect(page.locator("h1")).to_have_text(re.compile(fragment.rpartition("/")[2] or "queues", re.I))
        assert await page.evaluate("document.documentElement.scrollWidth") == 360, fragment


async def test_it_works_under_a_proxys_path(page, service, queue):
    prefix, strays = f"{service.url}/tools/bus/", []

    async def proxy(route):
        url = route.request.url
        if url.startswith(prefix):
            await route.continue_(url=url.replace("/tools/bus/", "/"))
        else:
            strays.append(url)
            await route.abort()

    await queue.send("order-7")
    await page.route("**/*", proxy)
    await page.goto(prefix)
    await link(page, "orders").click()
    await link(page, "order-7").click()

    await expect(region(page, "Payload")).to_be_visible()
    assert page.url == f"{prefix}#/queues/orders/messages/order-7" and not strays
