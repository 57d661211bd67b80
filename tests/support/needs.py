"""Marks as `external` each test that needs Ray, a real backend, root or a fetched tool.

`make quick` leaves those out. The mark follows from a test's folder and fixtures.
"""

import pytest

_FOLDERS = ("tests/e2e/", "tests/deploy/opt_in/")
_FIXTURES = {
    *("ray", "newest_ray", "oldest_ray"),
    *("victoria_server", "victoria", "in_victoria"),
    *("network", "wheel", "stock_image"),
}


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(_FOLDERS) or _FIXTURES & _fixtures_of(item):
            item.add_marker("external")


def _fixtures_of(item):
    """With those that a parameter names, for `request.getfixturevalue`."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return {*item.fixturenames, *(each for each in parameters if isinstance(each, str))}
