import pytest

from tests.support import browsers


@pytest.fixture(scope="session", params=browsers.PROGRAMS)
def started_browser(request):
    if lacking := browsers.missing(request.param):
        pytest.skip(f"not on PATH: {', '.join(lacking)}")
    browser = browsers.Browser(request.param)
    yield browser
    browser.quit()


@pytest.fixture
def page(started_browser):
    """A browser. At the end, its page must have run without an error, and have asked no server for anything."""
    yield started_browser
    assert started_browser.js("faults") == []
    assert started_browser.js("performance.getEntries().filter(({ name }) => name.startsWith('http'))") == []
