"""What inject.py makes of a manifest. test_injected_cluster.py runs the result."""

import copy
import json

import pytest
import yaml

from tests.deploy import examples, schemas
from tests.deploy.examples import existing, groups, inject, run_inject

SOURCE = "--source=https://example.com/raylog_otel-0.1.0-py3-none-any.whl"
NEWER = SOURCE.replace("0.1.0", "0.2.0")
KINDS = ["RayCluster", "RayJob", "RayService"]


def pod(resource, name=None):
    (group,) = [each for each in groups(resource) if each.get("groupName") == name]
    return group["template"]["spec"]


def ray(resource, name=None):
    return pod(resource, name)["containers"][0]


def settings(group):
    return json.loads(group["template"]["metadata"]["annotations"]["raylog-otel/settings"])


def is_kept(before, after):
    """Whether `after` only adds to `before`: keys to a mapping, and items to a list's ends."""
    if isinstance(before, dict):
        return all(key in after and is_kept(value, after[key]) for key, value in before.items())
    if isinstance(before, list):
        starts = range(len(after) - len(before) + 1)
        return any(all(map(is_kept, before, after[start:])) for start in starts)
    return before == after


@pytest.mark.parametrize("kind", KINDS)
def test_every_group_gets_the_emitter_and_keeps_all_that_it_had(kind):
    injected = inject(existing(kind), SOURCE)

    assert is_kept(existing(kind), injected)
    for group in groups(injected):
        assert settings(group)["source"] == SOURCE.removeprefix("--source=")
        assert settings(group)["defaults"] == {"RAYLOG_OTEL_PROFILE": "lean"}
    assert pod(injected)["containers"][1:] == pod(existing())["containers"][1:]
    assert ray(injected)["env"] == ray(existing())["env"]


@pytest.mark.external
@pytest.mark.parametrize("kind", KINDS)
def test_the_result_fits_the_schemas_of_kubernetes_and_kuberay(kind):
    schemas.validate(inject(existing(kind), SOURCE))


def test_a_second_run_changes_nothing():
    once = run_inject(examples.EXISTING.read_text(), SOURCE).stdout
    assert yaml.safe_load(once) == inject(existing(), SOURCE), "anchors make no difference"
    assert yaml.safe_load(run_inject(once, SOURCE).stdout) == yaml.safe_load(once)


def test_an_upgrade_and_a_removal_leave_nothing_of_the_earlier_run():
    older = inject(existing(), SOURCE, "--env=RAYLOG_OTEL_MIN_LEVEL=warn")

    assert inject(older, NEWER) == inject(existing(), NEWER)
    assert inject(older, "--remove") == existing()


def test_a_removal_keeps_what_the_user_has_changed_since():
    injected = inject(existing(), SOURCE)
    pod(injected)["terminationGracePeriodSeconds"] = 90
    ray(injected)["lifecycle"]["preStop"] = own = {"exec": {"command": ["true"]}}

    removed = inject(injected, "--remove")

    assert pod(removed)["terminationGracePeriodSeconds"] == 90
    assert ray(removed)["lifecycle"] == {"preStop": own}


def test_no_flush_takes_from_a_short_grace_period():
    injected = inject(existing(), SOURCE)
    assert "lifecycle" not in ray(injected, "prefix")
    assert "flush" in ray(injected, "bare")["lifecycle"]["preStop"]["exec"]["command"]


def test_a_groups_own_setting_wins_over_the_flag():
    injected = inject(existing(), SOURCE, "--env=RAYLOG_OTEL_PROFILE=lean")
    has_flag = ["RAYLOG_OTEL_PROFILE" in settings(group)["env"] for group in groups(injected)]
    assert has_flag == [True, True, True, True, False]


@pytest.mark.parametrize(
    ("flags", "secrets"),
    [
        ([], ["raylog-gateway-token"]),
        (["--env=OTEL_EXPORTER_OTLP_ENDPOINT=https://vendor"], []),
        (["--env=OTEL_EXPORTER_OTLP_LOGS_ENDPOINT=https://vendor", "--token-secret=key"], ["key"]),
    ],
)
def test_the_gateways_token_goes_to_the_gateway_alone(flags, secrets):
    volumes = pod(inject(existing(), SOURCE, *flags), "bare")["volumes"]
    sources = volumes[0]["projected"]["sources"]
    assert [each["secret"]["name"] for each in sources if "secret" in each] == secrets


@pytest.mark.parametrize(
    ("mounted", "temp_dir", "shared"),
    [
        ("/tmp/ray", None, {"name": "log-volume", "mountPath": "/tmp/ray"}),
        ("/data", "/data/ray", {"name": "log-volume", "mountPath": "/data"}),
        # KubeRay itself gives both containers a /tmp/ray.
        ("/data", None, None),
        ("/tmp", None, None),
    ],
)
def test_the_autoscaler_shares_the_folder_of_rays_logs(mounted, temp_dir, shared):
    cluster = existing()
    ray(cluster)["volumeMounts"][0]["mountPath"] = mounted
    groups(cluster)[0]["rayStartParams"] = {"temp-dir": temp_dir} if temp_dir else {}

    injected = inject(cluster, SOURCE)

    assert injected["spec"]["autoscalerOptions"].get("volumeMounts") == (shared and [shared])
    paths = [mount["mountPath"] for mount in ray(injected)["volumeMounts"]]
    assert shared in ray(injected)["volumeMounts"] if shared else "/tmp/ray" not in paths
    assert inject(injected, "--remove") == cluster


def test_no_volume_hides_a_folder_of_the_users_choice():
    cluster = existing()
    groups(cluster)[0]["rayStartParams"] = {"temp-dir": "/home/ray"}
    done = run_inject(yaml.safe_dump(cluster), SOURCE)

    assert "mountPath: /home/ray" not in done.stdout
    assert "to ship the autoscaler's logs, mount a volume at /home/ray" in done.stderr


def test_the_history_servers_collector_keeps_its_view_of_rays_logs():
    cluster = existing()
    cluster["spec"]["historyServerOptions"] = {"collectorOptions": {"image": "collector"}}
    mounts = ray(inject(cluster, SOURCE), "bare")["volumeMounts"]
    assert "/tmp/ray" not in [mount["mountPath"] for mount in mounts]


@pytest.mark.parametrize(("count", "warns"), [(20, False), (40, True)])
def test_a_result_too_large_for_a_plain_apply_comes_with_the_fix(count, warns):
    done = run_inject(json.dumps(examples.with_groups(count)), SOURCE)
    assert ("--server-side" in done.stderr) == warns


def test_values_that_yaml_parsers_disagree_on_come_out_as_they_went_in():
    values = ["1e3", "12:30", "y", "0o17", "0644", "2026-12-25T10:00:00Z", "1_000", "1.10", "off"]
    lines = [f"  k{n}: {each}\n  q{n}: '{each}'\n" for n, each in enumerate(values)]
    other = "kind: Other\ndata:\n" + "".join(lines)
    assert run_inject(other, SOURCE).stdout == other


def test_lists_and_cron_jobs_are_looked_into():
    job = existing("RayJob")
    cron = {**job, "kind": "RayCronJob", "spec": {"jobTemplate": copy.deepcopy(job["spec"])}}
    listed = run_inject(json.dumps({"kind": "List", "items": [job, cron]}), SOURCE).stdout

    job, cron = yaml.safe_load(listed)["items"]

    assert job == inject(existing("RayJob"), SOURCE)
    assert cron["spec"]["jobTemplate"] == job["spec"]


def test_as_a_kustomize_function_it_takes_the_flags_from_its_config():
    given = {"kind": "ResourceList", "items": [existing()], "functionConfig": {"args": [SOURCE]}}
    assert inject(given)["items"] == [inject(existing(), SOURCE)]


@pytest.mark.parametrize(
    ("resource", "reason"),
    [
        (examples.objects("sidecar.yaml")["RayJob"], "has the sidecar"),
        (examples.objects("ray-cluster.yaml")["RayCluster"], "sets the hook itself"),
        ({**existing("RayJob"), "spec": {"clusterSelector": {"a": "b"}}}, "no cluster of its own"),
        (examples.objects("gateway.yaml")["Service"], "the input has no RayCluster"),
    ],
)
def test_what_it_leaves_alone_it_names(resource, reason):
    done = run_inject(yaml.safe_dump(resource), SOURCE)
    assert yaml.safe_load(done.stdout) == resource
    assert reason in done.stderr


TEXT = examples.EXISTING.read_text()


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (TEXT, ["--source=raylog-otel"], "give a URL or an absolute path"),
        (TEXT, [], "--source --in-image --remove is required"),
        (TEXT, [SOURCE, "--env=PATH=/bin"], "give NAME=VALUE"),
        (TEXT, [SOURCE, "--install-timeout=0"], "above 0"),
        ("", [SOURCE], "the input is empty"),
        ("a: [", [SOURCE], "line 1"),
        ("error: not found\n---\nplain text", [SOURCE], "not Kubernetes objects"),
        (TEXT.replace("containers:", "other:"), [SOURCE], "group head has no container"),
        (TEXT.replace("log-volume", "raylog-otel-logs"), [SOURCE], "rename it"),
        (TEXT.replace("command: [/bin/bash, -c, --]", ""), [SOURCE], "put that in `command`"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_input_gets_its_fix_and_no_manifest(text, flags, message):
    done = run_inject(text, *flags)
    assert (bool(done.returncode), done.stdout) == (True, "")
    assert message in done.stderr
