import pytest

from raylog_otel.config import SettingError, Settings
from raylog_otel.node import sessions
from tests.support.pretend_ray import SESSION, make_session


@pytest.fixture
def session_dir(tmp_path):
    make_session(tmp_path, "session_2025-01-02_03-04-05_000006_7")
    (tmp_path / "session_latest").symlink_to(tmp_path / SESSION)
    return make_session(tmp_path)


@pytest.mark.parametrize(
    "given", [SESSION, f"{SESSION}/logs", "session_latest", "session_latest/logs", "."]
)
def test_each_way_to_name_a_session_finds_it(tmp_path, session_dir, given):
    assert sessions.locate(Settings(session_dir=tmp_path / given, once=True)) == session_dir


def test_a_copy_of_rays_whole_folder_gives_its_newest_session(tmp_path, session_dir):
    (tmp_path / "session_latest").unlink()
    (tmp_path / "session_latest").symlink_to("/on/another/machine")
    assert sessions.locate(Settings(session_dir=tmp_path, once=True)) == session_dir


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("typo", "does not exist"),
        ("loose/raylet.out", "is not a folder"),
        ("loose", "holds no logs/"),
        (None, "there is no Ray session"),
    ],
)
def test_a_folder_that_is_no_session_gets_a_message(tmp_path, given, message):
    (tmp_path / "loose").mkdir()
    (tmp_path / "loose" / "raylet.out").touch()
    with pytest.raises(SettingError, match=message):
        sessions.locate(Settings(session_dir=given and tmp_path / given, once=True))


def test_this_machines_tpu_folder_goes_only_with_a_session_of_this_machine(tmp_path, session_dir):
    once, copy = Settings(once=True), make_session(tmp_path / "elsewhere")
    assert sessions.tpu_dir(session_dir, once, None) == sessions.DEFAULT_TPU_DIR
    assert sessions.tpu_dir(copy, Settings(), None) == sessions.DEFAULT_TPU_DIR
    make_session(tmp_path / "elsewhere", node_id="a1")  # Now it names another host.
    assert sessions.tpu_dir(copy, Settings(), None) is None
    (copy / "logs" / "tpu_logs").symlink_to(tmp_path)
    assert sessions.tpu_dir(copy, once, None) is None
    assert sessions.tpu_dir(copy, Settings(once=True, tpu_log_dir=tmp_path), None) == tmp_path
    (copy / "logs" / "tpu_logs").unlink()
    (copy / "logs" / "tpu_logs").mkdir()
    assert sessions.tpu_dir(copy, once, None) == copy / "logs" / "tpu_logs"
