"""Failures of a node's memory, disks, limits and network, and of access to outside services."""

from raylog_otel.knowledge.failures.row import Failure
from raylog_otel.schema import Cause

_LARGER_SHM = (
    "Enlarge /dev/shm: --shm-size in Docker, or an emptyDir with medium: Memory in Kubernetes. "
    "Ray's object store is in it too."
)
_ON_EVERY_NODE = "Workers do not inherit the shell that submitted the job."
# The Hugging Face Hub has rows of its own.
_HUB = ("huggingface", "hf.co/")
# Ray Data logs its settings, and among them the errors that it would retry.
_DATA_SETTINGS = "target_max_block_size"

ROWS = (
    Failure(
        kind="shm.full",
        cause=Cause.EXCEPTION,
        patterns=(
            "unable to write to file </torch_",
            "No space left on device: '/dev/shm",
            "unable to allocate shared memory(shm)",
            "out of shared memory. Please try to raise",
            "insufficient shared memory (shm)",
        ),
        summary="shared memory (/dev/shm) is full",
        quote=r"DataLoader worker \(pid \d{1,10}\) is killed by signal: Bus error",
        advice=(_LARGER_SHM, "Or lower the DataLoader's num_workers or prefetch_factor."),
        example="RuntimeError: DataLoader worker (pid 4312) is killed by signal: Bus error. It is "
        "possible that dataloader's workers are out of shared memory. Please try to raise your "
        "shared memory limit.",
    ),
    Failure(
        kind="dataloader.worker_killed",
        cause=Cause.EXCEPTION,
        patterns=("is killed by signal: Killed",),
        summary="a DataLoader worker was killed, most likely for lack of host memory",
        advice=(
            "Lower the DataLoader's num_workers or prefetch_factor, or give the node more memory. "
            "Each worker comes to hold its own copy of the dataset's Python objects.",
        ),
        example="RuntimeError: DataLoader worker (pid 4312) is killed by signal: Killed.",
    ),
    Failure(
        kind="dataloader.worker_crashed",
        cause=Cause.EXCEPTION,
        patterns=("is killed by signal: ",),
        needs=(r"DataLoader worker \(pid \d+\) is killed by signal: (?!Terminated)",),
        summary="a DataLoader worker crashed in native code",
        quote=r"DataLoader worker \(pid \d+\) is killed by signal: [^\n.]{1,40}",
        advice=(
            "Run once with num_workers=0 and PYTHONFAULTHANDLER=1, to see the frame and the item "
            "that it crashes on.",
        ),
        example="RuntimeError: DataLoader worker (pid 3873) is killed by signal: Segmentation "
        "fault. ",
    ),
    Failure(
        kind="multiprocessing.worker_died",
        cause=Cause.EXCEPTION,
        patterns=("process pool was terminated abruptly", "subprocesses has abruptly died"),
        summary="a process of a pool died without raising",
        advice=(
            "Look in the node's dmesg for the kernel's OOM killer or a segfault, or run the work "
            "once without the pool.",
        ),
        example="concurrent.futures.process.BrokenProcessPool: A process in the process pool was "
        "terminated abruptly while the future was running or pending.",
    ),
    Failure(
        kind="multiprocessing.no_main_guard",
        cause=Cause.EXCEPTION,
        patterns=("current process has finished its bootstrapping phase",),
        summary="a spawned process ran the script's top-level code again",
        quote=r"current process has finished its bootstrapping phase",
        advice=('Put that code under `if __name__ == "__main__":`.',),
        example="RuntimeError: \n        An attempt has been made to start a new process before "
        "the\n        current process has finished its bootstrapping phase.",
    ),
    Failure(
        kind="limit.open_files",
        cause=Cause.EXCEPTION,
        patterns=("Too many open files", "received 0 items of ancdata"),
        summary="the process has too many open files",
        advice=(
            "Close files and connections after use, or raise the limit with `ulimit -n 65536` "
            "before `ray start`.",
        ),
        example="OSError: [Errno 24] Too many open files: '/data/shard-0251.tar'",
    ),
    Failure(
        kind="limit.threads",
        cause=Cause.EXCEPTION,
        patterns=(
            "can't start new thread",
            "pthread_create failed",
            "Thread creation failed: Resource temporarily unavailable",
            "thread: Resource temporarily unavailable",
            "fork: Resource temporarily unavailable",
            "The global thread pool has not been initialized",
        ),
        unless=("at interpreter shutdown",),
        summary="the process could not start another thread",
        advice=(
            "Run fewer workers on a node, or cap their pools with OMP_NUM_THREADS, "
            "OPENBLAS_NUM_THREADS and RAYON_NUM_THREADS. Or raise `ulimit -u` and the container's "
            "limit on pids.",
        ),
        example="RuntimeError: can't start new thread",
    ),
    Failure(
        kind="limit.memory_maps",
        cause=Cause.EXCEPTION,
        patterns=("unable to mmap ",),
        needs=(r"Cannot allocate memory",),
        summary="a file could not be mapped into memory",
        advice=(
            "If the process holds many tensors from DataLoader workers, copy them or raise "
            "vm.max_map_count. If it is one large file, check `ulimit -v` and the node's free "
            "memory.",
        ),
        example="RuntimeError: unable to mmap 160 bytes from file </torch_4312_1893_0>: Cannot "
        "allocate memory (12)",
    ),
    # The OutOfMemoryError of a device or of Ray is not the host's.
    Failure(
        kind="oom.allocation",
        cause=Cause.OOM,
        patterns=(
            "MemoryError",
            "DefaultCPUAllocator: can't allocate memory",
            "DefaultCPUAllocator: not enough memory",
            "[Errno 12] Cannot allocate memory",
            "std::bad_alloc",
            "RESOURCE_EXHAUSTED: Out of memory allocating",
        ),
        unless=("OutOfMemoryError", "RMM failure"),
        summary="out of memory",
        quote=r"DefaultCPUAllocator: [^\n.]{1,100}",
        advice=(
            "Allocate less at once, or give the node more memory. A size far beyond the node's "
            "points to a wrong shape.",
        ),
        example="numpy._core._exceptions._ArrayMemoryError: Unable to allocate 745. GiB for an "
        "array with shape (100000000000,) and data type float64",
    ),
    Failure(
        kind="disk.quota",
        cause=Cause.EXCEPTION,
        patterns=("Disk quota exceeded",),
        summary="the disk quota is used up",
        advice=(
            "Delete old files or raise the quota, which may count files as well as bytes. Caches "
            "go to the home folder unless HF_HOME or XDG_CACHE_HOME moves them.",
        ),
        example="OSError: [Errno 122] Disk quota exceeded",
    ),
    Failure(
        kind="disk.full",
        cause=Cause.EXCEPTION,
        is_nodes_fault=True,
        patterns=("No space left on device", "Not enough disk space", "database or disk is full"),
        summary="the disk is full",
        advice=(
            "Free space on that volume or enlarge it; `df -h` and `df -i` on the node show which "
            "one is full. Checkpoints, caches and spilled objects are the usual causes.",
        ),
        example="OSError: [Errno 28] No space left on device",
    ),
    Failure(
        kind="disk.read_only",
        cause=Cause.EXCEPTION,
        is_nodes_fault=True,
        patterns=("Read-only file system",),
        summary="the file system is read-only",
        advice=(
            "Write to a volume that is mounted for writing. If the path is a library's cache, "
            "move it with HF_HOME, XDG_CACHE_HOME or the like.",
        ),
        example="OSError: [Errno 30] Read-only file system: '/models/.cache'",
    ),
    Failure(
        kind="disk.permission",
        cause=Cause.EXCEPTION,
        patterns=("[Errno 13] Permission denied", "Permission denied (os error 13)"),
        summary="permission was denied",
        advice=(
            "Give the user that runs Ray access to the path on every node. In Ray's images that "
            "is `ray` (uid 1000); in Kubernetes, fsGroup opens a volume to it.",
        ),
        example="PermissionError: [Errno 13] Permission denied: '/mnt/checkpoints/run-7'",
    ),
    Failure(
        kind="disk.io_error",
        cause=Cause.EXCEPTION,
        is_nodes_fault=True,
        patterns=(
            "Stale file handle",
            "[Errno 5] Input/output error",
            "Transport endpoint is not connected: '",
        ),
        summary="a disk or a mount failed",
        advice=(
            "Check the mount and dmesg on that node. On a shared file system, also check that no "
            "other worker replaces or deletes the file while it is open.",
        ),
        example="OSError: [Errno 116] Stale file handle",
    ),
    Failure(
        kind="native.system_too_old",
        cause=Cause.EXCEPTION,
        patterns=("version `GLIBC_", "version `GLIBCXX_", "version `CXXABI_"),
        summary="a package needs a newer glibc or libstdc++ than the node has",
        quote=r"version `\w{1,10}_[\d.]{1,12}' not found[^\n]{0,160}",
        advice=(
            "Use a newer base image, or build the package in this one. For GLIBCXX or CXXABI, a "
            "newer libstdc++ is enough (libstdcxx-ng in conda).",
        ),
        example="ImportError: /lib/x86_64-linux-gnu/libc.so.6: version `GLIBC_2.32' not found "
        "(required by /opt/venv/flash_attn_2_cuda.so)",
    ),
    Failure(
        kind="native.undefined_symbol",
        cause=Cause.EXCEPTION,
        patterns=("undefined symbol: ", "operator torchvision::nms does not exist"),
        summary="a compiled package was built for another version of a library that it uses",
        quote=r"[\w.+-]{1,80}: undefined symbol: [^\n]{1,100}",
        advice=(
            "Install a build of it for the installed torch and CUDA versions, or rebuild it "
            "against them. Check that runtime_env does not replace the image's torch.",
        ),
        example="ImportError: /opt/venv/flash_attn_2_cuda.cpython-311-x86_64-linux-gnu.so: "
        "undefined symbol: _ZN3c104cuda9SetDeviceEi",
    ),
    Failure(
        kind="native.library_missing",
        cause=Cause.EXCEPTION,
        patterns=("cannot open shared object file",),
        unless=("Could not load dynamic library",),
        summary="a shared library is missing",
        quote=r"[\w.+-]{1,80}: cannot open shared object file[^\n]{0,60}",
        advice=(
            "Install it in every node's image, or add its folder to LD_LIBRARY_PATH before the "
            "worker starts. For a CUDA library, use a build of the package for the image's CUDA "
            "version.",
        ),
        example="ImportError: libGL.so.1: cannot open shared object file: No such file or "
        "directory",
    ),
    Failure(
        kind="network.port_in_use",
        cause=Cause.EXCEPTION,
        patterns=("Address already in use", "address already in use", "EADDRINUSE"),
        summary="the port is already in use",
        quote=r"port: \d{1,5}, [^\n]{0,100}?ddress already in use",
        advice=(
            "Choose a free port for each job (MASTER_PORT for torch.distributed), or end the "
            "process that holds it; `ss -ltnp` names that one.",
        ),
        example="torch.distributed.DistNetworkError: The server socket has failed to listen on "
        "any local network address. port: 29500, useIpv6: false, code: -98, name: EADDRINUSE, "
        "message: address already in use",
    ),
    Failure(
        kind="network.dns",
        cause=Cause.EXCEPTION,
        patterns=(
            "Name or service not known",
            "Temporary failure in name resolution",
            "No address associated with hostname",
            "NameResolutionError",
            "Could not resolve host",
            "Couldn't resolve host name",
        ),
        unless=("network addresses of (",),
        summary="DNS could not resolve a host name",
        quote=r"Failed to resolve '[^\n]{1,160}?\)",
        advice=(
            "Check the name, and that the node's DNS resolves it (`getent hosts NAME`). A cluster "
            "with no route out needs a proxy or a mirror.",
        ),
        example="socket.gaierror: [Errno -2] Name or service not known",
    ),
    Failure(
        kind="network.certificate",
        cause=Cause.EXCEPTION,
        patterns=(
            "CERTIFICATE_VERIFY_FAILED",
            "certificate signed by unknown authority",
            "SSL peer certificate or SSH remote key was not OK",
        ),
        summary="a server's TLS certificate was not trusted",
        quote=r"certificate verify failed[^\n(]{0,120}",
        advice=(
            "Add the issuer's certificate to the image, or name it in SSL_CERT_FILE, "
            "REQUESTS_CA_BUNDLE or AWS_CA_BUNDLE. An expired one must be renewed on the server.",
        ),
        example="ssl.SSLCertVerificationError: [SSL: CERTIFICATE_VERIFY_FAILED] certificate "
        "verify failed: unable to get local issuer certificate (_ssl.c:1006)",
    ),
    Failure(
        kind="aws.no_credentials",
        cause=Cause.EXCEPTION,
        patterns=("Unable to locate credentials", "Partial credentials found in"),
        summary="no AWS credentials were found",
        advice=(
            "Give every node or pod an IAM role, or set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY there.",
            _ON_EVERY_NODE,
        ),
        example="botocore.exceptions.NoCredentialsError: Unable to locate credentials",
    ),
    Failure(
        kind="aws.credentials_expired",
        cause=Cause.EXCEPTION,
        patterns=(
            "ExpiredToken",
            "The provided token has expired",
            "security token included in the request is expired",
            "Token has expired and refresh failed",
            "SSO session associated with this profile has expired",
        ),
        summary="the AWS credentials have expired",
        quote=r"An error occurred \([^\n]{1,200}|AWS Error [^\n]{1,200}",
        advice=(
            "Use an IAM role for the node or pod, which renews itself. A session token that is "
            "copied into the environment does not.",
        ),
        example="botocore.exceptions.ClientError: An error occurred (ExpiredToken) when calling "
        "the PutObject operation: The provided token has expired.",
    ),
    Failure(
        kind="aws.credentials_invalid",
        cause=Cause.EXCEPTION,
        patterns=(
            "InvalidAccessKeyId",
            "INVALID_ACCESS_KEY_ID",
            "SignatureDoesNotMatch",
            "SIGNATURE_DOES_NOT_MATCH",
            "Access Key Id you provided does not exist",
            "security token included in the request is invalid",
        ),
        summary="the AWS credentials were refused",
        advice=(
            "Check the key, its secret and its session token on the workers, and that the "
            "endpoint is the one that issued them.",
        ),
        example="botocore.exceptions.ClientError: An error occurred (InvalidAccessKeyId) when "
        "calling the ListObjectsV2 operation: The AWS Access Key Id you provided does not exist "
        "in our records.",
    ),
    Failure(
        kind="aws.access_denied",
        cause=Cause.EXCEPTION,
        patterns=(
            "(AccessDenied) when calling",
            "(AccessDeniedException) when calling",
            "(403) when calling",
            "AWS Error ACCESS_DENIED",
            "PermissionError: Access Denied",
        ),
        unless=(_DATA_SETTINGS,),
        summary="AWS denied access",
        advice=(
            "Grant the operation to the role of every node, and check the bucket's policy; `aws "
            "sts get-caller-identity` on a worker shows its role. Without s3:ListBucket, a "
            "missing key is reported as denied too.",
        ),
        example="OSError: When getting information for key 'train' in bucket 'datasets': AWS "
        "Error ACCESS_DENIED during HeadObject operation: No response body.",
    ),
    Failure(
        kind="gcp.no_credentials",
        cause=Cause.EXCEPTION,
        patterns=(
            "default credentials were not found",
            "Could not automatically determine credentials",
            "Reauthentication is needed",
            "Anonymous caller does not have",
            "invalid_grant: Invalid JWT",
        ),
        summary="no valid Google Cloud credentials were found",
        quote=r"Your default credentials were not found|"
        r"Anonymous caller does not have [^\n]{1,100}? access",
        advice=(
            "Give every node a service account (Workload Identity in GKE), or set "
            "GOOGLE_APPLICATION_CREDENTIALS there.",
        ),
        example="google.auth.exceptions.DefaultCredentialsError: Your default credentials were "
        "not found. To set up Application Default Credentials, see",
    ),
    Failure(
        kind="gcp.access_denied",
        cause=Cause.EXCEPTION,
        patterns=(
            "does not have storage.objects.",
            "does not have storage.buckets.",
            "Provided scope(s) are not authorized",
            "Request had insufficient authentication scopes",
        ),
        summary="Google Cloud denied access",
        quote=r"\S{1,120} does not have storage\.[\w.]{1,40} access|"
        r"Provided scope\(s\) are not authorized",
        advice=(
            "Grant the service account a role with that permission, such as "
            "roles/storage.objectUser. On a VM or node pool, the access scopes must allow it too.",
        ),
        example="google.api_core.exceptions.Forbidden: 403 GET "
        "https://storage.googleapis.com/storage/v1/b/datasets/o: ray@demo.iam.gserviceaccount.com "
        "does not have storage.objects.list access to the Google Cloud Storage bucket.",
    ),
    Failure(
        kind="azure.access_denied",
        cause=Cause.EXCEPTION,
        patterns=(
            "failed to retrieve a token from the included credentials",
            "This request is not authorized to perform this operation",
            "Server failed to authenticate the request",
        ),
        summary="Azure gave no token or denied access",
        advice=(
            "Give every node a managed or workload identity with a data role, such as Storage "
            "Blob Data Contributor. Check that a SAS token has not expired.",
        ),
        example="azure.core.exceptions.ClientAuthenticationError: DefaultAzureCredential failed "
        "to retrieve a token from the included credentials.",
    ),
    Failure(
        kind="storage.not_found",
        cause=Cause.EXCEPTION,
        patterns=(
            "NoSuchBucket",
            "AWS Error NO_SUCH_BUCKET",
            "The specified bucket does not exist",
            "The specified key does not exist",
            "(404) when calling the HeadObject",
            "No such object: ",
            "The specified blob does not exist",
        ),
        summary="the bucket or object does not exist",
        advice=("Check its name, and the account, region and endpoint that the workers use.",),
        example="botocore.errorfactory.NoSuchKey: An error occurred (NoSuchKey) when calling the "
        "GetObject operation: The specified key does not exist.",
    ),
    Failure(
        kind="wandb.not_logged_in",
        cause=Cause.EXCEPTION,
        patterns=("api_key not configured", "No API key configured", "user is not logged in"),
        needs=(r"wandb|api_key",),
        summary="Weights & Biases has no valid API key",
        advice=(
            "Set WANDB_API_KEY on every node or in runtime_env's env_vars, or set "
            "WANDB_MODE=offline.",
        ),
        example="wandb.errors.errors.UsageError: api_key not configured (no-tty). call "
        "wandb.login(key=[your_api_key])",
    ),
    Failure(
        kind="mlflow.access_denied",
        cause=Cause.EXCEPTION,
        patterns=("API request to endpoint ",),
        needs=(r"failed with error code 40[13]\b",),
        summary="the MLflow server denied access",
        advice=(
            "Set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, "
            "on every node or in runtime_env's env_vars.",
        ),
        example="mlflow.exceptions.MlflowException: API request to endpoint "
        "/api/2.0/mlflow/runs/create failed with error code 401 != 200.",
    ),
    Failure(
        kind="service.throttled",
        cause=Cause.EXCEPTION,
        patterns=(
            "AWS Error SLOW_DOWN",
            "(SlowDown) when calling",
            "Please reduce your request rate",
            "(ThrottlingException)",
            "Too Many Requests",
            "TooManyRequests: ",
            "RateLimitError: ",
            "too many 429 error responses",
        ),
        unless=(*_HUB, _DATA_SETTINGS),
        summary="a service is limiting the rate of requests",
        advice=(
            "Run fewer tasks against it at once, and retry with backoff. If the message names a "
            "quota, have that raised.",
        ),
        example="botocore.exceptions.ClientError: An error occurred (SlowDown) when calling the "
        "PutObject operation (reached max retries: 4): Please reduce your request rate.",
    ),
    Failure(
        kind="service.access_denied",
        cause=Cause.EXCEPTION,
        patterns=(
            "401 Client Error",
            "403 Client Error",
            "401 Unauthorized",
            "403 Forbidden",
            "HTTP Error 401",
            "HTTP Error 403",
            "Error code: 401",
        ),
        unless=_HUB,
        summary="a service denied access",
        advice=(
            "Check that the key or token is valid, and is set on every node or in runtime_env's "
            "env_vars.",
            _ON_EVERY_NODE,
        ),
        example="requests.exceptions.HTTPError: 401 Client Error: Unauthorized for url: "
        "https://labels.example.com/v1/export",
    ),
    Failure(
        kind="service.unreachable",
        cause=Cause.EXCEPTION,
        patterns=(
            "Failed to establish a new connection",
            "ConnectTimeoutError(",
            "Could not connect to the endpoint URL",
            "Connect timeout on endpoint URL",
            "AWS Error NETWORK_CONNECTION",
            "Cannot connect to host ",
        ),
        unless=(*_HUB, _DATA_SETTINGS),
        summary="a service could not be reached",
        quote=r"Connection(?:Pool)?\((?P<words>host='[^'\n]{1,100}', port=\d{1,5})",
        advice=(
            "Check its address, that it is up, and that the node's firewall or proxy lets the "
            "connection out. On a worker, localhost is that worker's own node.",
        ),
        example="botocore.exceptions.EndpointConnectionError: Could not connect to the endpoint "
        'URL: "https://datasets.s3.us-east-1.amazonaws.com/"',
    ),
    Failure(
        kind="file.not_found",
        cause=Cause.EXCEPTION,
        patterns=("FileNotFoundError: ",),
        advice=(
            "Check the path on the node where this ran. A file on another node is not there: put "
            "it on shared storage, or ship it in runtime_env's working_dir.",
        ),
        example="FileNotFoundError: [Errno 2] No such file or directory: '/data/train.csv'",
    ),
)
