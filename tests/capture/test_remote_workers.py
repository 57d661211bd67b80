"""Under Ray Client, or `ray job submit`, the workers' own files are not on this machine."""

from tests.support.execs import job_in


def test_the_echoes_of_a_remote_clusters_workers_are_kept(execs, receiver, cli):
    echo = "\x1b[36m(work pid=77, ip=10.0.0.2)\x1b[0m loss 0.5"

    name = job_in(execs.run("echo", echo, env=receiver.environ).stderr)

    shipped = [each.body for each in receiver.records]
    for bodies in (shipped, cli("logs", name, "--json").bodies):
        assert sum(each.endswith("loss 0.5") for each in bodies) == 1
