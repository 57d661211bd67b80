"""The trials, datasets and operators that Tune's and Data's lines and markers name."""

import pytest

from tests.support.stages import JOB, OUT, nanoseconds

DRIVER = "job-driver-etl.log"
NAMES = ("tune.trial", "data.dataset", "data.operator")


def line(seconds, module, text, level="INFO"):
    return f"2026-12-25 10:00:{seconds:02},000\t{level} {module}.py:295 -- {text}\n"


def names(record):
    return tuple(filter(None, map(record.attributes.get, NAMES)))


def test_a_drivers_lines_get_what_they_tell_of(stages):
    dataset, trial = "my-images_035L0RFn6cPzbsvOupQlAQ_0", "obj_83b19_00000"
    failed = 'An exception was raised from a task of operator "Map(f)->Write". Dataset execution'
    lines = [
        (line(1, "streaming_executor", f"Starting execution of Dataset {dataset}. Full"), dataset),
        (line(2, "logging_progress", f"======= Running Dataset: {dataset} ======="), dataset),
        (line(2, "logging_progress", "Total Progress: 0/?"), dataset),
        (line(2, "logging_progress", "MapBatches(Embed): 8/8"), dataset, "MapBatches(Embed)"),
        (line(3, "streaming_executor_state", failed, "ERROR"), "Map(f)->Write"),
        (line(4, "streaming_executor", "Starting execution of Dataset. Full logs are in /a_1"),),
        ("Dataset imagenet_2012 is loaded\n",),
        (f"Trial {trial} completed after 3 iterations at 2026-12-25 20:41:19.\n", trial),
        (f"Trial {trial} errored after 0 iterations at 2026-12-25 20:41:19. Total\n", trial),
        (f"Trial {trial} finished iteration 1 at 2026-12-25 20:41:19. Total\n", trial),
        (f"Trial {trial} started with configuration:\n", trial),
        (f"Trial {trial} started without custom configuration.\n", trial),
        ("Trial 3 started\n",),
        ("Trial run completed in 4 s\n",),
        ("Trial status: 2 TERMINATED\n",),
        (
            line(5, "tune_controller", f"Trial task failed for trial {trial}", "ERROR")
            + 'Traceback (most recent call last):\n  File "a.py", line 1, in f\nKeyError: 1\n',
            trial,
        ),
    ]

    records = stages().write(DRIVER, "".join(row[0] for row in lines)).read(DRIVER)

    assert list(map(names, records)) == [row[1:] for row in lines]


@pytest.mark.parametrize(
    ("marker", "operator"),
    [
        ("task_name:ReadRange->MapBatches(double)", "ReadRange->MapBatches(double)"),
        ("task_name:ReadParquet", "ReadParquet"),
        ("actor_name:MapWorker(MapBatches(Embed))", "MapBatches(Embed)"),
        ("task_name:Mapper.run", None),
        ("task_name:read_shard", None),
    ],
)
def test_a_workers_prints_get_the_operator_in_its_marker(stages, marker, operator):
    (record,) = stages().write(OUT, f":job_id:{JOB}\n:{marker}\nbatch done\n").read(OUT)

    assert record.attributes.get("data.operator") == operator


@pytest.mark.parametrize(("other", "dataset"), [("Map(g)", "dataset_1_0"), ("Map(f)", None)])
def test_a_workers_prints_get_the_one_dataset_that_ran_their_operator(stages, other, dataset):
    plan = (
        "Execution plan of Dataset dataset_{}_0: InputDataBuffer[Input] -> TaskPoolMapOperator[{}]"
    )
    session = stages().write(DRIVER, line(0, "worker", "Connected to Ray cluster."))
    session.write(
        f"python-core-driver-{JOB}{'f' * 48}_5.log",
        "[2026-12-25 10:00:00,020 I 5 5] a.cc:1: Constructing CoreWorkerProcess. pid: 5\n",
    )
    for number, operator in (1, "Map(f)"), (2, other):
        session.write(DRIVER, line(number, "streaming_executor", plan.format(number, operator)))
    session.written = nanoseconds("2026-12-25T10:00:09")

    (record,) = session.write(OUT, f":job_id:{JOB}\n:task_name:Map(f)\nrow\n").read(OUT)

    assert record.attributes.get("data.dataset") == dataset
