"""What installers print, as real ones have printed it."""

import pytest

from raylog_otel.diagnose import packages
from raylog_otel.diagnose.job import Job, Scope
from raylog_otel.records import Entry

HASH, OTHER_HASH = "a" * 40, "b" * 40
COMMIT = "8d41e07" + "c" * 33
BEGINS = f"Cloning virtualenv /opt/ray to /tmp/ray/runtime_resources/pip/{HASH}/virtualenv"
CREATED = "Output of cmd[1]: created virtual environment CPython3.11.7.final.0-64-x86_64 in 830ms"
PIP = """Output of cmd[3]: Looking in links: /srv/wheels
Processing /srv/wheels/tiny_loader-1.4.2-py3-none-any.whl (from -r /tmp/requirements.txt (line 1))
Requirement already satisfied: numpy<3,>=1.2 in /usr/lib (from -r /tmp/r.txt (line 2)) (1.26.4)
Requirement already satisfied: ray[default]==2.44.1 in /usr/lib (2.44.1)
Installing collected packages: Old_Codec, zope.event, torch, tiny-loader
Successfully installed Old_Codec-0.9 tiny-loader-1.4.2 torch-2.6.0+cu124 zope.event-5.0.post1"""
UV = f"""Output of cmd[5]: Using Python 3.11.7 environment at: /tmp/virtualenv
Resolved 3 packages in 2ms
Uninstalled 1 package in 4ms
Installed 3 packages in 1ms
 - setuptools==84.2.1
 + setuptools==70.0.0
 + tiny-loader==2.0.0
 + trl==0.9.dev0 (from git+https://github.com/huggingface/trl@{COMMIT})"""
FROM_GIT = f"""Output of cmd[3]: Collecting git+https://github.com/huggingface/trl.git
  Resolved https://github.com/huggingface/trl.git to commit {COMMIT}
Successfully installed trl-0.9.dev0"""
CONDA = f"""Creating conda environment /tmp/ray/session_1/runtime_resources/conda/{HASH}
six-1.17.0                 |     pyhe01879c_1          18 KB  conda-forge
The following NEW packages will be INSTALLED:
ld_impl_linux-64   conda-forge/linux-64::ld_impl_linux-64-2.46.1-default_hbd61a6d_103
six                conda-forge/noarch::six-1.17.0-pyhe01879c_1
Installing pip dependencies: ...working... Ran pip subprocess with arguments:
Requirement already satisfied: packaging in ./lib/python3.11/site-packages (from -r r.txt) (26.3)
Successfully installed tiny-loader-1.4.2"""


def line(body, env=HASH, node="a", **fields):
    return Entry(0, body, 9, {"node_id": node, "runtime_env.hash": env, **fields})


def of_conda(text, env=HASH):
    first, *rest = text.replace(HASH, env).split("\n")
    module = {"code.file.path": "conda_utils.py"}
    return [line(first, env, **module), *(line(each, "", **module) for each in rest)]


def read(*entries, nodes="a"):
    return packages.read(Job(Scope("", ""), "train", node_ids=set(nodes)), {HASH}, entries)


def versions(found):
    return {name: " ".join(by_version) for name, by_version in found.by_name.items()}


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        (
            [PIP],
            {"numpy": "1.26.4", "ray": "2.44.1", "old-codec": "0.9", "tiny-loader": "1.4.2"}
            | {"torch": "2.6.0+cu124", "zope-event": "5.0.post1"},
        ),
        (
            ["Output of cmd[4]: Collecting uv\nSuccessfully installed uv-0.13.15", UV],
            {"setuptools": "70.0.0", "tiny-loader": "2.0.0", "trl": "0.9.dev0"}
            | {"trl.git": "8d41e07"},
        ),
        ([FROM_GIT], {"trl": "0.9.dev0", "trl.git": "8d41e07"}),
        (["Requirement already satisfied: six in /usr/lib (1.17.0)\r"], {"six": "1.17.0"}),
    ],
    ids=["pip", "uv", "git", "all-in-the-image"],
)
def test_each_installer_gives_the_same_names(outputs, expected):
    found = read(line(BEGINS), line(CREATED), *map(line, outputs))

    assert (versions(found), found.is_whole, list(found.python)) == (expected, True, ["3.11.7"])


def test_condas_lines_belong_to_the_environment_that_its_first_names():
    later = of_conda(CONDA.replace("1.17.0", "9.9"), OTHER_HASH)

    found = read(*of_conda(CONDA), *later)

    expected = {"ld-impl-linux-64": "2.46.1", "six": "1.17.0", "packaging": "26.3"}
    assert (versions(found), found.is_whole) == (expected | {"tiny-loader": "1.4.2"}, True)


@pytest.mark.parametrize(
    "entries",
    [
        [],
        [line(BEGINS)],
        [line(PIP.rpartition("\n")[0])],
        of_conda(CONDA)[:-1],
        of_conda(CONDA)[1:],
        [line(PIP, OTHER_HASH)],
        [line(PIP, node="b")],
    ],
    ids=["none", "begun", "pip-cut", "conda-cut", "conda-rotated", "other-env", "other-node"],
)
def test_packages_are_not_whole_without_the_whole_log(entries):
    assert not read(*entries).is_whole


def test_only_a_nodes_last_install_counts():
    found = read(line(BEGINS), line(PIP), line(BEGINS), line(UV), line(PIP, node="b"), nodes="ab")

    assert found.by_name["tiny-loader"] == {"2.0.0": {"a"}, "1.4.2": {"b"}}
    assert found.by_name["torch"] == {"2.6.0+cu124": {"b"}}


@pytest.mark.parametrize(
    "output",
    [
        "Collecting flash-attn\n  Downloading flash_attn-2.8.0.tar.gz (7.9 MB)\nerror: subprocess",
        "Processing /srv/wheels/flash-attn-2.8.0.tar.gz (from -r r.txt (line 1))\nerror: exited",
        "Resolved 1 package in 2ms\n  x Failed to build `flash-attn==2.8.0`",
    ],
)
def test_a_failed_build_gives_the_version_that_was_tried(output):
    assert versions(read(line(output))) == {"flash-attn": "2.8.0"}
