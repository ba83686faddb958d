"""Pages to open in a browser, and ways to read them."""

import socket
from contextlib import ExitStack
from functools import partial

import pytest
import uvicorn
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from roster import Executor, open_roster
from roster.models import Usage
from roster.testing import ScriptedModel
from roster.web import create_app
from roster.web._timeline import timeline_html

WIDE_FONT = """() => {
    const sheet = new CSSStyleSheet();
    sheet.replaceSync("* { font-family: monospace !important; letter-spacing: 1em !important }");
    document.adoptedStyleSheets = [sheet];
}"""


class Site:
    """A roster and a real server, on threads of their own since the browser is driven synchronously."""

    def __init__(self, stack):
        self.stack = stack
        self.portal = stack.enter_context(start_blocking_portal())

    def enter(self, block):
        return self.stack.enter_context(self.portal.wrap_async_context_manager(block))

    def call(self, function, *args, **options):
        return self.portal.call(partial(function, *args, **options))

    def open(self, *executors, **options):
        self.roster = self.enter(open_roster(executors, drain=0, **options))
        return self.roster

    def block(self, block):
        """An async block that ends before the test does."""
        return self.portal.wrap_async_context_manager(block)

    def serve(self, **options):
        app = Starlette(routes=[Mount("/ops/roster", create_app(lambda: self.roster, **options))])
        listener = self.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        config = uvicorn.Config(app, log_config=None, log_level="critical", timeout_graceful_shutdown=0)
        server = uvicorn.Server(config)
        self.stack.callback(self.portal.start_task_soon(server.serve, [listener]).result)
        self.stack.callback(setattr, server, "should_exit", True)
        return f"http://127.0.0.1:{listener.getsockname()[1]}/ops/roster"


@pytest.fixture
def site():
    with ExitStack() as stack:
        yield Site(stack)


def executor(id, *roles, **options):
    model = ScriptedModel(usage=Usage(input_tokens=1200, output_tokens=300, cost=1.5))
    return Executor(id, model, roles=roles, **options)


def figure(page, name):
    return page.locator(".figure", has=page.get_by_text(name, exact=True)).locator(".value")


def style(locator, name):
    return locator.evaluate("(node, name) => getComputedStyle(node)[name]", name)


def assert_fits(page):
    for width in (320, 390, 601, 861):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator(".tools > :visible").evaluate_all("""all => all
            .map(control => control.getBoundingClientRect())
            .every(box => box.left >= 0 && box.right <= innerWidth)""")


def show(page, folder, events, state="Finished run"):
    file = folder / "run.html"
    file.write_text(timeline_html(events), encoding="utf-8")
    page.goto(file.as_uri())
    expect(page.locator("#state")).to_have_text(state)
    return file.as_uri()


def column(page, card, name):
    return page.locator(f'#{card} td[data-name="{name}"]')
