import re

import pytest

from raylog_otel.config import Settings
from raylog_otel.records import MAX_ATTRIBUTE_BYTES, MAX_ATTRIBUTES
from raylog_otel.transform.job_info import describe, size
from raylog_otel.transform.masking import Masker

TOKEN = "hf_" + "aB3dE5fG7h" * 3 + "wxyz"


def info(metadata, entrypoint="", patterns=(), **settings):
    return describe(entrypoint, metadata, Settings(**settings), Masker(True, patterns))


@pytest.mark.parametrize(
    ("metadata", "name", "owner"),
    [
        ({"name": "a", "job_name": "b", "user": "c", "owner": "d"}, "b", "d"),
        ({"Name": "Bert", "USER": "Ana"}, "Bert", "Ana"),
        ({"OWNER": "a", "owner": "b"}, None, "b"),
        ({"job_name": " \t", "name": "a", "owner": ""}, "a", None),
        ({"name": " two\nlines\x1b[2J "}, "two lines [2J", None),
        ({"name": "é" * 100}, "é" * 62 + "…", None),
        ({"name": "half\ud800"}, "half?", None),
        ({"name": f"run {TOKEN}"}, "run <redacted>", None),
        ({"username": "a", "job_id": "02000000", "submission_id": "b"}, None, None),
    ],
)
def test_name_and_owner_are_the_first_keys_that_say_something(metadata, name, owner):
    expected = {"job_name": name, "job_owner": owner}

    assert info(metadata).tags == {key: value for key, value in expected.items() if value}


def test_the_settings_replace_the_usual_keys():
    metadata = {"name": "a", "owner": "b", "Team": "nlp"}

    assert info(metadata, job_name_key=("run",), job_owner_key=("team",)).tags == {
        "job_owner": "nlp"
    }


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"git.sha": "4be1f0c"}, {"git.sha": "4be1f0c"}),
        ({"wandb_api_key": "0123456789abcdef"}, {"wandb_api_key": "<redacted>"}),
        ({"DB Password": "hunter22"}, {"DB_Password": "<redacted>"}),
        ({"api key": "0123456789abcdef"}, {"api_key": "<redacted>"}),
        ({"db": "postgres://me:hunter22@db/x"}, {"db": "postgres://me:<redacted>@db/x"}),
        ({"note": "x" * 240 + f" {TOKEN}"}, {"note": "x" * 240 + " <redacted>"}),
        ({TOKEN: "a"}, {"_redacted_": "a"}),
        ({"note": "x" * 300}, {"note": "x" * 253 + "…"}),
        ({"ticket": "ACME-17"}, {"ticket": "<redacted>"}),
        ({'a="b"\n': "c", "blank": " "}, {"a__b_": "c"}),
    ],
)
def test_metadata_is_masked_before_it_is_cut(metadata, expected):
    found = info(metadata, patterns=[re.compile(r"ACME-\d+")]).attributes

    assert found == {f"job.metadata.{key}": value for key, value in expected.items()}


@pytest.mark.parametrize(
    ("keys", "kept"),
    [([f"k{n}" for n in range(30)], 20), (["a.b", "a_b", "a-b"], 1), (["k" * 37, "", "k" * 36], 1)],
    ids=["too many", "one label in Loki", "too long or empty"],
)
def test_keys_that_are_left_out_are_counted(keys, kept):
    found = info(dict.fromkeys(keys, "v")).attributes

    assert (len(found) - 1, found["job.omitted_metadata"]) == (kept, len(keys) - kept)


def test_a_long_entrypoint_is_masked_and_ends_in_a_sign():
    found = info({}, f"HF_TOKEN={TOKEN} python a.py " + "--x y " * 9000).attributes[
        "job.entrypoint"
    ]

    assert found.startswith("HF_TOKEN=<redacted> python a.py") and found.endswith("…")
    assert len(found.encode()) == 2048


@pytest.mark.parametrize(
    "present",
    [{f"f{n}": n for n in range(50)}, {"f": "x" * 28_000}],
    ids=["many attributes", "a large one"],
)
def test_an_event_gets_only_as_much_as_it_has_room_for(present):
    added = info({f"k{n}": "v" * 250 for n in range(25)}, "python a.py").fitting(present)
    kept = sum(key.startswith("job.metadata.") for key in added)

    assert len(present) + len(added) + 2 <= MAX_ATTRIBUTES  # The event's name, and the offset.
    assert size(present) + size(added) < MAX_ATTRIBUTE_BYTES
    assert 5 < kept == 25 - added["job.omitted_metadata"] and "job.entrypoint" in added
