"""Marks as `external` each test that needs Ray, a real backend, root or another tool.

`make quick` leaves those out. The mark follows from a test's folder and fixtures.
"""

import pytest

_FOLDERS = ("tests/e2e/", "tests/deploy/opt_in/")
_FIXTURES = {
    *("ray", "newest_ray", "oldest_ray"),
    *("victoria_server", "chromium"),
    *("network", "wheel", "stock_image"),
}
# Fixtures that a parameter names, for `request.getfixturevalue`.
_BY_PARAMETER = ("victoria", "in_victoria")
# These read a fetched schema or run a tool themselves, with no fixture.
_TESTS = {
    "test_a_manifest_fits_the_schemas_of_kubernetes_and_kuberay",
    "test_a_misspelt_field_fits_no_schema",
    "test_the_compose_file_fits_its_specification_and_mounts_files_that_exist",
    "test_the_launchers_file_fits_rays_schema",
    "test_systemd_has_no_complaint_about_the_unit",
}


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in items:
        by_place = item.nodeid.startswith(_FOLDERS) or item.originalname in _TESTS
        if by_place or _uses_external_fixture(item):
            item.add_marker("external")


def _uses_external_fixture(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return _FIXTURES & set(item.fixturenames) or any(each in _BY_PARAMETER for each in parameters)
