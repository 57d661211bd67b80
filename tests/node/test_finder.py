import json
from contextlib import ExitStack

import pytest

from raylog_otel.config import Settings
from raylog_otel.node import identity, node_files, state
from raylog_otel.node.finder import NodeFinder
from raylog_otel.node.identity import Node
from tests.support.pretend_ray import SESSION, install_ray, log_version, make_session, start_raylet

ONCE = Settings(once=True)
STATE_DUMP = (
    '[state-dump] Local id: 7 Local resources: {"total":{TPU: [10000], node:10.0.0.2: [10000]}, '
    '"labels":{"ray.io/node-id":"c3","ray.io/tpu-topology":"4x4","ray.io/tpu-pod-type":"v6e-16",'
    '"ray.io/tpu-worker-id":"0","ray.io/tpu-slice-name":"slice-a"}} is_draining: 0 is_idle: 1 '
    'Cluster resources (at most 20 nodes are shown): node id: 8{"total":{node:__internal_head__: '
    '10000}, "labels":{"ray.io/node-id":"d4","ray.io/tpu-worker-id":"1"}}\n'
)


@pytest.fixture
def raylet():
    with ExitStack() as stack:

        def start(*arguments, **options):
            process = stack.enter_context(start_raylet(*arguments, **options))
            stack.callback(process.kill)
            return process

        yield start


def own(session_dir, settings=ONCE):
    return NodeFinder(session_dir, settings).nodes.own


def test_a_copied_folder_names_its_node_and_not_this_machine(tmp_path):
    node = own(make_session(tmp_path, node_id="a1"))
    assert (node.address, node.gcs_address) == ("10.0.0.0", "")
    assert node.resource == {
        "service.name": "ray",
        "service.instance.id": "a1",
        "node_id": "a1",
        "host.name": "pretend-host",
        "ray.session": SESSION,
    }


@pytest.mark.parametrize("version", ["2.55.1", "2.62.0rc1", "3.0.0.dev0"])
def test_rays_version_is_that_of_the_raylets_installation(tmp_path, raylet, version):
    session_dir = make_session(tmp_path, node_id="a1")
    raylet(session_dir, "a1", install_ray(tmp_path / "site packages", version))
    assert own(session_dir, Settings()).ray_version == version


def test_a_sidecar_takes_rays_version_from_the_heads_log_and_never_from_its_own_ray(tmp_path):
    session_dir = make_session(tmp_path)
    finder = NodeFinder(session_dir, Settings())
    assert finder.nodes.own.ray_version == ""

    log_version(session_dir, "2.62.0")
    make_session(tmp_path, node_id="a1")
    assert finder.refresh() and finder.nodes.own.ray_version == "2.62.0"

    (session_dir / "logs" / "gcs_server.out").write_text("")  # Rotated.
    make_session(tmp_path, node_id="b2", number=1)
    assert finder.refresh() and finder.nodes.own.ray_version == "2.62.0"


def test_a_bare_logs_folder_has_a_node_without_an_id(tmp_path):
    assert own(make_session(tmp_path, "copy")) == Node(resource={"service.name": "ray"})


@pytest.mark.parametrize(("ids", "expected"), [(["a1"], "a1"), (["a1", "b2"], "")])
def test_a_port_file_names_the_node_unless_there_are_several(tmp_path, ids, expected):
    session_dir = make_session(tmp_path)
    for node_id in ids:
        (session_dir / f"runtime_env_agent_port_{node_id}").write_text("1234")
    assert own(session_dir).node_id == expected


@pytest.mark.parametrize("file", ["raylet.out", "raylet.out.3", "debug_state.txt"])
def test_a_state_dump_gives_this_nodes_labels_and_not_its_neighbours(tmp_path, file):
    session_dir = make_session(tmp_path, "copy")
    (session_dir / "logs" / file).write_bytes(STATE_DUMP.replace("\n", "\r\n").encode())
    assert own(session_dir).resource == {
        "service.name": "ray",
        "service.instance.id": "c3",
        "node_id": "c3",
        "ray.node.role": "worker",
        "tpu_worker_id": "0",
        "tpu.slice": "slice-a",
        "tpu.topology": "4x4",
        "tpu.accelerator_type": "v6e-16",
    }


def test_the_tpu_worker_id_is_the_flag_then_the_label_then_the_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("TPU_WORKER_ID", "7\r\n")
    session_dir = make_session(tmp_path)
    assert own(session_dir).resource["tpu_worker_id"] == "7"
    (session_dir / "logs" / "raylet.out").write_text(STATE_DUMP)
    assert own(session_dir).resource["tpu_worker_id"] == "0"
    assert own(session_dir, Settings(tpu_worker_id="9")).resource["tpu_worker_id"] == "9"


def test_declared_attributes_win_but_cannot_name_a_job_or_a_node(tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "training\n")
    declared = "team=a%20b, host.name=mine,job_id=1,submission_id=2,node_id=3"
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", declared)
    assert own(make_session(tmp_path, "copy", "a1")).resource == {
        "service.name": "training",
        "service.instance.id": "a1",
        "node_id": "a1",
        "host.name": "mine",
        "team": "a b",
    }


def test_the_node_id_flag_picks_a_known_node_and_renames_any_other(tmp_path):
    make_session(tmp_path, node_id="a1")
    session_dir = make_session(tmp_path, node_id="b2", number=1)
    assert own(session_dir).node_id == "b2"
    assert own(session_dir, Settings(node_id="a1")).number == 0
    assert own(session_dir, Settings(node_id="mine")).resource["node_id"] == "mine"


def test_a_running_raylet_gives_its_tags_and_the_way_to_its_gcs(tmp_path, raylet):
    session_dir = make_session(tmp_path)
    raylet(
        *(session_dir, "a1", "--head", "--gcs-address=10.0.0.1:6379"),
        f"--labels={json.dumps({'ray.io/tpu-worker-id': '0'})}",
        env={"RAY_AUTH_TOKEN": "s3cret", "RAY_CLUSTER_NAME": "pets", "TPU_WORKER_ID": "5"},
    )
    finder = NodeFinder(session_dir, Settings())
    node = finder.nodes.own
    assert node.gcs_address == "10.0.0.1:6379"
    assert node.ray_environ["RAY_AUTH_TOKEN"] == "s3cret"
    expected = {"ray.node.role": "head", "ray.cluster.name": "pets", "tpu_worker_id": "0"}
    assert expected.items() <= node.resource.items()
    state.save_node(finder.state, state.SavedNode(node, session_dir))
    assert "s3cret" not in repr(node) + (finder.state.node("a1") / "node.json").read_text()


def test_the_finder_follows_nodes_that_come_and_go(tmp_path, raylet):
    session_dir = make_session(tmp_path, node_id="a1")
    raylet(session_dir, "a1")
    finder = NodeFinder(session_dir, Settings(), "a1")
    assert not finder.refresh()
    second = raylet(session_dir, "b2", number=1, env={"TPU_WORKER_ID": "1"})
    make_session(tmp_path, node_id="b2", number=1)
    assert finder.refresh()
    assert finder.nodes.numbered(1).ended_ns is None
    second.kill()
    second.wait()
    assert finder.refresh()
    (other,) = finder.nodes.others
    assert other.ended_ns
    assert other.resource["tpu_worker_id"] == "1"


@pytest.mark.parametrize("content", ["", "[]", '{"version": 2}', '{"version": 1}'])
def test_a_damaged_record_leaves_the_files_to_name_the_node(tmp_path, content):
    session_dir = make_session(tmp_path, node_id="a1")
    (session_dir / "raylog-otel" / "nodes" / "a1").mkdir(parents=True)
    (session_dir / "raylog-otel" / "nodes" / "a1" / "node.json").write_text(content)
    assert own(session_dir).node_id == "a1"


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        (
            {"RAY_CLOUD_INSTANCE_ID": "w-x", "RAY_CLUSTER_NAMESPACE": "ml", "TPU_NAME": ""},
            {"k8s.pod.name": "w-x", "k8s.namespace.name": "ml"},
        ),
        ({"RAY_CLOUD_INSTANCE_ID": "i-0a", "RAY_NODE_TYPE_NAME": "gpu"}, {"ray.node.group": "gpu"}),
        ({"SKYPILOT_CLUSTER_INFO": '{"cluster_name": "sky"}'}, {"ray.cluster.name": "sky"}),
        ({"SKYPILOT_CLUSTER_INFO": "[]"}, {}),
    ],
)
def test_each_platforms_variables_become_tags(environ, expected):
    assert identity.tags_from_environ(environ) == expected


def test_an_old_ray_on_a_plain_tpu_vm_still_gives_the_slice_and_the_worker():
    resources = "TPU,4,node:10.0.0.2,1.0,accelerator_type:TPU-V6E,1,slice-a,1,CPU,1"
    assert identity.tags_from_resources(resources) == {
        "tpu.accelerator_type": "v6e",
        "tpu.slice": "slice-a",
    }
    assert "tpu.slice" not in identity.tags_from_resources("accelerator_type:TPU-V6E,1,CPU,1")
    assert identity.tags_from_host_name("t1v-n-0a1b2c3d-w-12")["tpu_worker_id"] == "12"
    assert "tpu_worker_id" not in identity.tags_from_host_name("ray-w-12")


@pytest.mark.parametrize("log", ["raylet.out", "dashboard_agent.log"])
def test_a_renamed_folder_is_known_by_the_path_that_a_log_quotes(tmp_path, log):
    session = "session_2026-01-31_10-00-00_000001_15"
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/raylet.out").write_text(f"Setting node ID node_id={'b' * 56}\n")
    with (tmp_path / "logs" / log).open("a") as file:
        file.write(f"Monitor events logs on /tmp/ray/{session}/logs/events\n")
    assert [each.resource["ray.session"] for each in node_files.nodes(tmp_path)] == [session]
