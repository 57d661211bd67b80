"""The case that no other log explains: an install fails on a worker node, which then goes away."""

import shutil

PACKAGE = "does-not-exist"


def submit(cluster, node):
    runtime_env = {"pip": [f"{PACKAGE}-for-{node.name}"]}
    return cluster.submit(
        "", on=node.name, submission_id=f"bad-{node.name}", runtime_env=runtime_env
    )


def remove_node_after(cluster, submission_id, node):
    """Deletes the pod and its files as soon as the job has failed."""
    assert cluster.wait(submission_id).status == "FAILED"
    node.container.terminate()
    shutil.rmtree(node.pod.volume)


def pips_complaint(node):
    return f"No matching distribution found for {PACKAGE}-for-{node.name}"
