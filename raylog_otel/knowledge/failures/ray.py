"""Errors of Ray and its libraries, those that wrap another error, and those that do no harm."""

from raylog_otel.knowledge.failures.row import Failure, Role
from raylog_otel.schema import Cause

_FIND_THE_DEATH = "Look for a worker or a node that died just before."
_FEWER_OBJECTS = (
    "Keep fewer objects alive at once: drop ObjectRefs that are done with, and limit the tasks in "
    "flight with ray.wait. `ray memory` shows what holds them."
)

ROWS = (
    Failure(
        kind="ray.out_of_disk",
        cause=Cause.EXCEPTION,
        patterns=(
            "Local disk is full",
            "local disk's utilization is over capacity",
            "OutOfDiskError: ",
            "Failed to spill objects",
        ),
        summary="the disk that objects spill to is full or cannot be written",
        advice=(
            "Enlarge that disk, or spill to a larger volume with --object-spilling-directory in "
            "`ray start` (--temp-dir in an older Ray).",
            _FEWER_OBJECTS,
        ),
        example="ray.exceptions.OutOfDiskError: Local disk is full",
    ),
    Failure(
        kind="ray.object_store_full",
        cause=Cause.EXCEPTION,
        patterns=("ObjectStoreFullError: ", "The local object store is full of objects"),
        summary="the object store is full",
        advice=(_FEWER_OBJECTS, "Or raise --object-store-memory in `ray start`."),
        example="ray.exceptions.ObjectStoreFullError: Failed to put object 00ff in object store "
        "because it is full. Object size is 8000000256 bytes.",
    ),
    Failure(
        kind="ray.version_mismatch",
        cause=Cause.EXCEPTION,
        patterns=("Version mismatch: The cluster was started with",),
        summary="its Ray version or Python version differs from the cluster's",
        quote=r"The cluster was started with:\s{1,9}Ray: \S{1,30}\s{1,9}Python: "
        r"\S{1,30}\s{1,9}This process [^\n]{1,100}\s{1,9}Ray: \S{1,30}\s{1,9}Python: \S{1,30}",
        advice=(
            "Run the driver with the same versions of Ray and Python as the cluster. Check that "
            "its virtual environment or runtime_env does not install another Ray.",
        ),
        example="RuntimeError: Version mismatch: The cluster was started with:\n"
        "    Ray: 2.44.1\n"
        "    Python: 3.11.9\n"
        "This process on node 10.0.0.5 was started with:\n"
        "    Ray: 2.40.0\n"
        "    Python: 3.11.9",
    ),
    Failure(
        kind="ray.package_too_large",
        cause=Cause.INSTALL,
        patterns=("Package size (",),
        needs=(r"exceeds the maximum size of",),
        summary="working_dir or a module in runtime_env is too large to upload",
        quote=r"Package size \(\S{1,20}\) exceeds the maximum size of [\d.]{1,12}\w{1,4}",
        advice=(
            'Leave data and checkpoints out with "excludes" in runtime_env or with .gitignore, '
            "and read them from shared storage.",
        ),
        example="ValueError: Package size (731.20MiB) exceeds the maximum size of 512.00MiB.",
    ),
    Failure(
        kind="ray.package_missing",
        cause=Cause.INSTALL,
        patterns=(
            "must be an existing directory",
            "Passing directories or modules to be dynamically uploaded",
        ),
        summary="a folder in runtime_env could not be uploaded",
        advice=(
            "A local working_dir or py_modules path must exist where the job is submitted or "
            "ray.init is called. For a single task or actor, it must be a remote URI.",
        ),
        example="ValueError: directory /srv/app must be an existing directory or a zip package",
    ),
    Failure(
        kind="ray.setup_hook",
        cause=Cause.INSTALL,
        role=Role.WRAPPER,
        patterns=(
            "Failed to execute the setup hook method",
            "Failed to import setup hook",
            "Failed to export the setup",
        ),
        summary="the worker_process_setup_hook failed",
        advice=(
            "The hook runs in every worker, so what it imports and reads must be on every node.",
        ),
        example="RuntimeError: Failed to execute the setup hook method. Function name:configure",
    ),
    Failure(
        kind="ray.function_too_large",
        cause=Cause.EXCEPTION,
        patterns=("FUNCTION_SIZE_ERROR_THRESHOLD",),
        summary="a remote function or actor captures a large object",
        quote=r"The (?:remote function|actor) \S{1,120} is too large \([^\n)]{1,80}\)",
        advice=(
            "Pass the object as an argument, by ray.put or tune.with_parameters, or load it "
            "inside the task.",
        ),
        example="ValueError: The remote function __main__.score is too large (381 MiB > "
        "FUNCTION_SIZE_ERROR_THRESHOLD=95 MiB).",
    ),
    Failure(
        kind="ray.serialization",
        cause=Cause.EXCEPTION,
        patterns=("Could not serialize the ",),
        summary="Ray could not serialise an object",
        quote=r"FailTuple\([^\n]{1,200}",
        advice=(
            "Create the object inside the task or actor, instead of passing or capturing it. "
            "ray.util.inspect_serializability finds the part that cannot be pickled.",
        ),
        example="TypeError: Could not serialize the put value <Client object at 0x7f2c1c1d5f10>:",
    ),
    Failure(
        kind="ray.authentication",
        cause=Cause.EXCEPTION,
        patterns=(
            "ray.exceptions.AuthenticationError",
            "Token authentication is enabled",
            "Authentication required: Unauthorized",
            "Authentication failed: Forbidden",
            "InvalidAuthToken",
        ),
        summary="Ray's authentication token is missing or wrong",
        advice=(
            "Set RAY_AUTH_MODE as the cluster has it, and give this process the cluster's token "
            "in RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token.",
        ),
        example="ray.exceptions.AuthenticationError: Token authentication is enabled but the "
        "authentication token is invalid or incorrect.",
    ),
    Failure(
        kind="ray.cannot_connect",
        cause=Cause.EXCEPTION,
        patterns=(
            "Could not find any running Ray instance",
            "Failed to connect to Ray cluster at",
            "Failed to connect to Ray at address",
            "ray client connection timeout",
        ),
        summary="it could not connect to the Ray cluster",
        advice=(
            "Check the address in ray.init or RAY_ADDRESS, and that the head's port is open: by "
            "default 6379 for a driver, 8265 for the Jobs API and 10001 for ray://.",
        ),
        example="ConnectionError: Could not find any running Ray instance.",
    ),
    Failure(
        kind="ray.init_conflict",
        cause=Cause.EXCEPTION,
        patterns=(
            "Maybe you called ray.init twice",
            "When connecting to an existing cluster, ",
            "Failed to merge the Job's runtime env",
        ),
        advice=(
            "Call ray.init once, before any other use of Ray. In a submitted job, give it no "
            "resources, and no runtime_env field that the submission sets too.",
        ),
        example="ValueError: When connecting to an existing cluster, num_cpus and num_gpus must "
        "not be provided.",
    ),
    Failure(
        kind="ray.unschedulable",
        cause=Cause.EXCEPTION,
        patterns=(
            "The task is not schedulable",
            "The actor is not schedulable",
            "cannot fit into any bundles",
        ),
        summary="Ray cannot place a task or actor where it must run",
        advice=(
            "Check that the node or placement group in its scheduling_strategy exists, and that "
            "one node or bundle has all that it asks for. With node affinity, soft=True lets it "
            "run elsewhere.",
        ),
        example="ray.exceptions.TaskUnschedulableError: The task is not schedulable: The node "
        "specified via NodeAffinitySchedulingStrategy doesn't exist any more or is infeasible, "
        "and soft=False was specified.",
    ),
    Failure(
        kind="ray.placement_group_removed",
        cause=Cause.EXCEPTION,
        role=Role.ECHO,
        patterns=("The placement group corresponding to this", "placement group was removed"),
        summary="its placement group was removed",
        advice=(
            "Remove a placement group only when its work is done. It also ends with the job or "
            'actor that created it, unless it has lifetime="detached".',
        ),
        example="ray.exceptions.TaskPlacementGroupRemoved: The placement group corresponding to "
        "this task has been removed.",
    ),
    Failure(
        kind="ray.task_cancelled",
        cause=Cause.EXCEPTION,
        role=Role.ECHO,
        patterns=("TaskCancelledError",),
        summary="a task was cancelled",
        advice=(
            "Look for the call to ray.cancel, and catch TaskCancelledError where the result of "
            "such a task is fetched.",
        ),
        example="ray.exceptions.TaskCancelledError: Task: TaskID(c8ef45ccd0112571) was cancelled.",
    ),
    Failure(
        kind="actor.name_taken",
        cause=Cause.EXCEPTION,
        patterns=("is already taken. Please use a different name", "ActorAlreadyExistsError: "),
        summary="an actor with that name exists",
        quote=r"The name \S{1,100} \(namespace=\S{1,100}\) is already taken",
        advice=(
            "Pass get_if_exists=True to share it, or use another name or namespace. A detached "
            "actor outlives its job, until ray.kill ends it.",
        ),
        example="ValueError: The name cache (namespace=None) is already taken. Please use a "
        "different name",
    ),
    Failure(
        kind="actor.name_unknown",
        cause=Cause.EXCEPTION,
        patterns=("ValueError: Failed to look up actor with name",),
        quote=r"Failed to look up actor with name '[^'\n]{1,100}'",
        advice=(
            "Check the name, and pass the namespace that the actor was created in. It ends with "
            'its creator, unless it has lifetime="detached".',
        ),
        example="ValueError: Failed to look up actor with name 'cache'. This could because 1. You "
        "are trying to look up a named actor you didn't create.",
    ),
    # Ray reports with the class of a crash an actor that was ended on purpose, or that raised.
    Failure(
        kind="actor.out_of_scope",
        cause=Cause.EXCEPTION,
        patterns=("all references to the actor were removed",),
        summary="an actor ended when its last handle was dropped",
        advice=(
            "Keep the actor's handle for as long as it is used, or give it a name and "
            'lifetime="detached".',
        ),
        example="ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this "
        "task.\n"
        "The actor is dead because all references to the actor were removed.",
    ),
    Failure(
        kind="serve.proxy_not_ready",
        cause=Cause.EXCEPTION,
        patterns=("class_name: ProxyActor",),
        needs=("The actor never ran",),
        summary="Serve's proxy was not ready in time, so the controller ended it",
        quote=r"The actor never ran[^\n]{0,80}",
        advice=(
            "If the node is busy or slow to start workers, raise "
            "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S for `ray start`. Otherwise read the proxy's "
            "log in logs/serve.",
        ),
        example="ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this "
        "task.\n\tclass_name: ProxyActor\nThe actor is dead because it was killed by `ray.kill`.\n"
        "The actor never ran - it was cancelled before it started running.",
    ),
    Failure(
        kind="actor.ended",
        cause=Cause.EXCEPTION,
        patterns=("killed by `ray.kill`", "INTENDED_USER_EXIT"),
        unless=("its owner has died",),
        summary="an actor was called after it had been ended on purpose",
        advice=(
            "Wait for an actor's calls before ending it with ray.kill or exit_actor, and make no "
            "calls after that.",
        ),
        example="ray.exceptions.ActorDiedError: The actor is dead because it was killed by "
        "`ray.kill`.",
    ),
    Failure(
        kind="train.storage_path",
        cause=Cause.EXCEPTION,
        patterns=("Unable to set up cluster storage",),
        summary="not every node can reach the run's storage_path",
        advice=(
            "Set RunConfig(storage_path=…) to a bucket, or to a shared file system that every "
            "node mounts.",
        ),
        example="RuntimeError: Unable to set up cluster storage with the following settings:",
    ),
    Failure(
        kind="train.too_few_resources",
        cause=Cause.EXCEPTION,
        patterns=(
            "The worker group startup timed out",
            "Insufficient cluster resources to launch training workers",
        ),
        summary="Train could not start its workers",
        quote=r"The worker group (?:startup timed out after [^\n]{1,60}? workers|"
        r"requires [^\n]{1,160})",
        advice=(
            "Compare num_workers and resources_per_worker in ScalingConfig with what `ray status` "
            "shows free. If nodes are just slow to come, raise "
            "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S.",
        ),
        example="ray.train.ControllerError: Training failed due to controller error:\n"
        "The worker group startup timed out after 60.0 seconds waiting for 8 workers.",
    ),
    Failure(
        kind="train.report_timeout",
        cause=Cause.EXCEPTION,
        role=Role.ECHO,
        patterns=(
            "ranks have not joined the collective operation",
            "Some workers returned results while others didn't",
        ),
        summary="not every rank called ray.train.report",
        advice=(
            "Every rank must call ray.train.report the same number of times, even those with no "
            "checkpoint.",
        ),
        example="RuntimeError: Some workers returned results while others didn't. Make sure that "
        "`session.report()` are called the same number of times on all workers.",
    ),
    Failure(
        kind="tune.metric_missing",
        cause=Cause.EXCEPTION,
        patterns=("did not include the specified metric",),
        quote=r"Trial returned a result which did not include the specified metric\(s\) "
        r"`[^`\n]{1,100}`",
        advice=(
            "Report the metric under that very name in every call to tune.report, or change "
            "`metric` in TuneConfig or the scheduler.",
        ),
        example="ValueError: Trial returned a result which did not include the specified "
        "metric(s) `loss` that `tune.TuneConfig()` expects.",
    ),
    Failure(
        kind="data.bad_return_value",
        cause=Cause.EXCEPTION,
        patterns=(
            "The `fn` you passed to `map_batches` returned",
            "Standalone Python objects are not allowed",
        ),
        summary="a Ray Data function returned the wrong type",
        quote=r"The `fn` you passed to `map_batches` returned [^\n]{1,100}?\.(?= )|"
        r"Standalone Python objects are not allowed",
        advice=(
            "Return a dict from map, and a dict of NumPy arrays, a DataFrame or an Arrow table "
            "from map_batches.",
        ),
        example="ValueError: The `fn` you passed to `map_batches` returned a value of type <class "
        "'NoneType'>. This isn't allowed",
    ),
    Failure(
        kind="data.column_lengths",
        cause=Cause.EXCEPTION,
        patterns=(" but got length ", "All arrays must be of the same length"),
        needs=(r"Column \d+ named .{1,200}? expected length|All arrays must",),
        summary="the columns of a batch differ in length",
        advice=("Give every column of a batch one value for each row.",),
        example="pyarrow.lib.ArrowInvalid: Column 1 named emb expected length 32 but got length 31",
    ),
    Failure(
        kind="data.column_types",
        cause=Cause.EXCEPTION,
        patterns=(
            "tried to convert to ",
            "Error converting column '",
            "Unable to merge: Field ",
            "cannot mix list and non-list",
            "cannot mix struct and non-struct",
        ),
        summary="a column's values do not fit one Arrow type",
        advice=(
            "Give the column one type in every row and file: cast it in the function that makes "
            "it, or pass a schema when reading.",
        ),
        example="pyarrow.lib.ArrowTypeError: Unable to merge: Field label has incompatible types: "
        "int64 vs string",
    ),
    Failure(
        kind="serve.backpressure",
        cause=Cause.EXCEPTION,
        patterns=("Request dropped due to backpressure",),
        summary="a deployment's queue of requests is full",
        advice=(
            "Add replicas, raise max_ongoing_requests or max_queued_requests, or have the caller "
            "retry with backoff.",
        ),
        example="ray.serve.exceptions.BackPressureError: Request dropped due to backpressure "
        "(num_queued_requests=100, max_queued_requests=100).",
    ),
    Failure(
        kind="ray.owner_died",
        cause=Cause.EXCEPTION,
        role=Role.ECHO,
        patterns=("OwnerDiedError", "The object's owner has exited", "because its owner has died"),
        summary="the worker that owned an object or actor has died",
        quote=r"The object's owner has exited|The actor is dead because its owner has died",
        advice=(
            "Objects and actors end with the worker that made them. Make those that must last in "
            "the driver, or in an actor that lives as long.",
        ),
        example="ray.exceptions.OwnerDiedError: Failed to retrieve object 00ff.\n"
        "The object's owner has exited.",
    ),
    Failure(
        kind="ray.object_lost",
        cause=Cause.EXCEPTION,
        role=Role.ECHO,
        patterns=("ObjectLostError", "ObjectReconstructionFailed", "ObjectFetchTimedOutError"),
        summary="an object was lost",
        quote=r"(?:The object cannot be reconstructed|All copies of|Fetch for object) "
        r"[^\n]{1,160}?\.(?=\s|$)",
        advice=(
            _FIND_THE_DEATH,
            "Ray can make a task's result again if max_retries (max_task_retries for an actor) "
            "allows it, but not a value from ray.put.",
        ),
        example="ray.exceptions.ObjectLostError: Failed to retrieve object 00ff.\n"
        "All copies of 00ff have been lost due to node failure.",
    ),
    Failure(
        kind="actor.unavailable",
        cause=Cause.EXCEPTION,
        role=Role.ECHO,
        patterns=("ActorUnavailableError",),
        summary="an actor could not be reached",
        advice=(
            _FIND_THE_DEATH,
            "With max_restarts and max_task_retries, calls wait for an actor that is restarting.",
        ),
        example="ray.exceptions.ActorUnavailableError: The actor 5f2a is unavailable: The actor "
        "is temporarily unavailable: RpcError: RPC Error message: Socket closed.",
    ),
    Failure(
        kind="actor.creation",
        cause=Cause.EXCEPTION,
        role=Role.WRAPPER,
        patterns=("error raised in its creation task", "failed to import on the worker"),
        example="ray.exceptions.ActorDiedError: The actor died because of an error raised in its "
        "creation task",
    ),
    Failure(
        kind="wrapper.train",
        cause=Cause.EXCEPTION,
        role=Role.WRAPPER,
        patterns=(
            "Training failed due to worker errors",
            "Training failed due to controller error",
            "WorkerGroupError",
            "TrainingFailedError",
            "The Ray Train run failed",
        ),
        example="ray.train.WorkerGroupError: Training failed due to worker errors:",
    ),
    Failure(
        kind="wrapper.tune",
        cause=Cause.EXCEPTION,
        role=Role.WRAPPER,
        patterns=("Trials did not complete", "TuneError", "Trial task failed for trial"),
        example="ray.tune.error.TuneError: ('Trials did not complete', [objective_1075c_00002])",
    ),
    Failure(
        kind="tune.no_best_trial",
        cause=Cause.EXCEPTION,
        role=Role.WRAPPER,
        patterns=("No best trial found",),
        quote=r"No best trial found for the given metric: \S{1,100}",
        advice=(
            "If no trial failed, check that the trials report the metric under that name, and "
            "that it is not NaN.",
        ),
        example="RuntimeError: No best trial found for the given metric: loss. This means that no "
        "trial has reported this metric",
    ),
    Failure(
        kind="wrapper.serve",
        cause=Cause.EXCEPTION,
        role=Role.WRAPPER,
        patterns=(
            "Deploying application ",
            "Failed to update the deployments",
            "The deployment failed to start ",
        ),
        needs=(r"failed|Failed",),
        example="RuntimeError: Deploying application default failed: Failed to update the "
        "deployments ['Model'].",
    ),
    Failure(
        kind="wrapper.data",
        cause=Cause.EXCEPTION,
        role=Role.WRAPPER,
        patterns=(
            "UserCodeException",
            "Error converting data to Arrow",
            "An exception was raised from a task of operator",
            "Exception occurred in user code",
            "Exception occurred in Ray Data or Ray Core internal code",
        ),
        example="ray.exceptions.UserCodeException: UDF failed to process a data block.",
    ),
    Failure(
        kind="wrapper.dataloader",
        cause=Cause.EXCEPTION,
        role=Role.WRAPPER,
        patterns=("in DataLoader worker process", "in pin memory thread for device"),
        example="KeyError: Caught KeyError in DataLoader worker process 0.",
    ),
    Failure(
        kind="wrapper.unserializable",
        cause=Cause.EXCEPTION,
        role=Role.WRAPPER,
        patterns=(
            "UnserializableException",
            "Failed to unpickle serialized exception",
            "isn't serializable",
        ),
        example="ray.exceptions.UnserializableException: Failed to deserialize exception.",
    ),
    Failure(
        kind="wrapper.task",
        cause=Cause.EXCEPTION,
        role=Role.WRAPPER,
        patterns=("RayTaskError", "RaySystemError: System error"),
        example="ray.exceptions.RayTaskError(KeyError): ray::score() (pid=4312, ip=10.0.0.7)",
    ),
    Failure(
        kind="harmless.tensorflow_start",
        cause=Cause.EXCEPTION,
        role=Role.HARMLESS,
        patterns=(
            "ailed call to cuInit",
            "Unable to register cuDNN factory",
            "Unable to register cuFFT factory",
            "Unable to register cuBLAS factory",
            "Could not load dynamic library '",
            "computation placer already registered",
        ),
        example="failed call to cuInit: INTERNAL: CUDA error: Failed call to cuInit: UNKNOWN "
        "ERROR (303)",
    ),
    Failure(
        kind="harmless.leak_at_exit",
        cause=Cause.EXCEPTION,
        role=Role.HARMLESS,
        patterns=(
            "destroy_process_group() was not called",
            "resource_tracker: There appear to be",
        ),
        example="WARNING: destroy_process_group() was not called before program exit, which can "
        "leak resources.",
    ),
    Failure(
        kind="harmless.c10d_hostname",
        cause=Cause.EXCEPTION,
        role=Role.HARMLESS,
        patterns=("The hostname of the client socket cannot be retrieved",),
        example="[c10d] The hostname of the client socket cannot be retrieved. err=-3",
    ),
    Failure(
        kind="harmless.actor_arguments",
        cause=Cause.EXCEPTION,
        role=Role.HARMLESS,
        patterns=("has constructor arguments in the object store and max_restarts > 0",),
        example="Actor with class name: 'PreemptionWatcher' and ID: '5f2a' has constructor "
        "arguments in the object store and max_restarts > 0.",
    ),
    Failure(
        kind="harmless.metrics_exporter",
        cause=Cause.EXCEPTION,
        role=Role.HARMLESS,
        patterns=("metrics exporter agent", "Export metrics to agent failed"),
        example="Failed to establish connection to the metrics exporter agent. Metrics will not "
        "be exported.",
    ),
)
