"""Real logs of two clusters, between which a package moved and Ray was upgraded."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.stores import shipped_rows

FIXTURE = Path(__file__).parents[1] / "fixtures" / "overnight"
LAST_WRITE = 1798586000
RESULT = "Successfully installed "
PACKAGES = [
    ("packages", "tiny-loader", "1.4.2", "2.0.0", "not pinned"),
    ("packages", "new-codec", None, "1.1+cpu", None),
    ("packages", "old-codec", "0.9", None, None),
]
OTHERS = [
    ("versions", "Ray", "2.44.1", "2.61.0", None),
    ("metadata", "commit", "3f9c2ab", "8d41e07", None),
]


@pytest.fixture
def logs(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "logs")


def changes(cli, job, logs, *flags):
    for path in logs.rglob("*"):
        os.utime(path, (LAST_WRITE, LAST_WRITE))
    return cli("why", job, "--json", *(flags or ("--session-dir", logs))).json["changes"]


def differences(found):
    return [tuple(each.values()) for each in found["differences"] if each["topic"] != "entrypoint"]


@pytest.mark.parametrize("tool", ["etl", "uv"])
def test_the_package_that_moved_comes_first(logs, cli, tool):
    found = changes(cli, f"{tool}-2", logs)

    assert found["against"]["submission_id"] == f"{tool}-1"
    assert (differences(found), found["notes"]) == (PACKAGES + OTHERS, [])
    assert [each["text"] for each in found["warnings"]] == [
        "FutureWarning: tiny_loader 2 reads shards lazily; pass eager=True",
        "etl: shard 0 has no schema, token=<redacted>",
    ]


def test_a_backend_answers_alike_from_the_lean_profile(logs, victoria, cli, tmp_path):
    from_folders = changes(cli, "etl-2", logs)
    victoria.add(
        shipped_rows(logs.glob("*/*/session_*"), tmp_path, {"RAYLOG_OTEL_PROFILE": "lean"})
    )

    assert changes(cli, "etl-2", logs, *victoria.flags) == from_folders


def test_an_install_log_is_read_though_it_is_long_and_was_rotated(logs, cli):
    chatter = "  Downloading a-dependency (1.0 MB)\n" * 6000
    for path in list(logs.glob("before/*/*/logs/runtime_env_setup-*")):
        text = path.read_text().replace(RESULT, chatter + RESULT)
        path.with_suffix(".log.1").write_text(text)
        path.write_text("")

    assert differences(changes(cli, "etl-2", logs)) == PACKAGES + OTHERS


def test_an_install_log_that_is_gone_changes_no_package(logs, cli):
    for path in logs.glob("before/*/*/logs/runtime_env_setup-*"):
        path.unlink()

    found = changes(cli, "etl-2", logs)

    assert differences(found) == OTHERS and "missing for the other run" in found["notes"][0]
