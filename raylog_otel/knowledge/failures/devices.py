"""Failures of TPUs and GPUs, and of their drivers and libraries."""

import re

from raylog_otel.knowledge.failures.row import Failure, Role
from raylog_otel.schema import Cause

# Any program may print these, so they count only from C++, or beside XLA's names and status codes.
EVERYDAY_WORDS = ("Session is failing", "has unexpectedly gone down", "at the bottom of memory")
ABOUT_TPU = re.compile(
    r"TPU|XLA|Xla|Jax|\b(?:ICI|(?:lib)?tpu|jax)"
    r"|(?:RESOURCE_EXHAUSTED|INTERNAL|FAILED_PRECONDITION|UNAVAILABLE|ABORTED|UNKNOWN): "
)

_SMALLER = "Lower the batch size or sequence length, or shard the model over more devices."
_FIND_THE_FIRST = "No record shows which host failed first: compare their last lines."
_NEWER_DRIVER = (
    "Upgrade the node's NVIDIA driver, or install a build of the framework for a CUDA version no "
    "newer than the one that nvidia-smi shows."
)

_TPU_START = ("TPU initialization failed", "Failed to initialize TPU system")
_SLICE_BUILDER = "Failed to establish SliceBuilder grpc channel"
_WATCHDOG = "Watchdog caught collective operation timeout"
# These say only that NCCL failed. Its reason, which `needs` looks for, follows "Last error:".
_NCCL = (
    "NCCL error",
    "NCCL operation nccl",
    "NCCL communicator was aborted",
    "ncclSystemError",
    "ncclInternalError",
    "ncclRemoteError",
    "ncclUnhandledCudaError",
)
_PEER_ACCESS = "Invalid access of peer GPU memory over nvlink"
# TensorFlow says so on import wherever there is no GPU, and goes on with the CPU.
_CU_INIT = "ailed call to cuInit"

# An event's `reason` is that of the first row that fits and has one, so the order of the reasons
# must not change.
ROWS = (
    Failure(
        kind="tpu.hbm_out_of_memory",
        cause=Cause.TPU,
        patterns=(
            "Ran out of memory in memory space hbm",
            "Program hbm requirement",
            "Ran out of memory on HBM",
            "Error allocating device buffer",
            "at the bottom of memory",
        ),
        summary="the TPU ran out of memory (HBM)",
        quote=r"Used \S{1,20} of \S{1,20} hbm|"
        r"Attempting to (?:allocate|reserve) [^\n]{1,120}? free|"
        r"the total memory required [^\n]{1,100}? HBM \(\S{1,20}\)",
        advice=(
            _SMALLER,
            "Rematerialising activations (jax.checkpoint) and bfloat16 also lower the peak.",
        ),
        example="jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: XLA:TPU compile permanent error. "
        "Ran out of memory in memory space hbm. Used 64.00G of 31.25G hbm.",
        reason="hbm_out_of_memory",
    ),
    Failure(
        kind="tpu.vmem_out_of_memory",
        cause=Cause.TPU,
        patterns=("CompileTimeScopedVmemOom", "Ran out of memory in memory space vmem"),
        summary="a kernel ran out of the TPU's vector memory (VMEM)",
        quote=r"Scoped allocation with size \S{1,20} and limit \S{1,20}|"
        r"Used \S{1,20} of \S{1,20} vmem",
        advice=(
            "Use smaller blocks, or raise --xla_tpu_scoped_vmem_limit_kib in LIBTPU_INIT_ARGS.",
        ),
        example="jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Ran out of memory in memory "
        "space vmem while allocating on stack. Scoped allocation with size 32.50M and limit "
        "16.00M exceeded scoped vmem limit by 16.50M.",
        reason="vmem_out_of_memory",
    ),
    Failure(
        kind="tpu.in_use",
        cause=Cause.TPU,
        patterns=(
            "libtpu multi-process lockfile",
            "TPU is already in use",
            "Couldn't open iommu group",
        ),
        summary="another process holds the TPU",
        advice=(
            'Request resources={"TPU": …} for each task that uses it, and end the process that '
            "has it.",
            "A driver that calls JAX takes the TPU too: set JAX_PLATFORMS=cpu for the driver "
            "alone.",
        ),
        example="RuntimeError: Unable to initialize backend 'tpu': ABORTED: The TPU is already in "
        "use by process with pid 4021.",
        reason="in_use",
    ),
    Failure(
        kind="tpu.host_missing",
        cause=Cause.TPU,
        role=Role.ECHO,
        patterns=(_SLICE_BUILDER,),
        summary="a host of the TPU slice did not join",
        advice=("Every host of a slice must run the program at the same time.",),
        example="RuntimeError: Unable to initialize backend 'tpu': INTERNAL: Failed to establish "
        "SliceBuilder grpc channel to 10.130.0.7:8471.",
        reason="host_missing",
    ),
    Failure(
        kind="tpu.start_failed",
        cause=Cause.TPU,
        patterns=_TPU_START,
        unless=(_SLICE_BUILDER,),
        summary="the TPU did not start",
        advice=(
            "Check that the pod requests google.com/tpu, that no other process holds the chips, "
            "and that libtpu's version suits the framework and the TPU's type.",
        ),
        example="RuntimeError: Unable to initialize backend 'tpu': UNKNOWN: TPU initialization "
        "failed: No jellyfish device found.",
        reason="start_failed",
    ),
    Failure(
        kind="tpu.slice_failure",
        cause=Cause.TPU,
        role=Role.ECHO,
        patterns=("Detected failure SLICE_FAILURE_", "Session is failing"),
        summary="the TPU slice failed",
        advice=(_FIND_THE_FIRST,),
        example="jax.errors.JaxRuntimeError: INTERNAL: Detected failure "
        "SLICE_FAILURE_WORKER_UNAVAILABLE",
        reason="slice_failure",
    ),
    Failure(
        kind="tpu.different_programs",
        cause=Cause.TPU,
        patterns=("Core halted unexpectedly",),
        needs=(r"unexpected peer shows up in the launch group",),
        summary="the hosts of the TPU slice ran different programs",
        quote=r"unexpected peer shows up in the launch group[^\n.]{0,80}",
        advice=(
            "Every host must run the same computations in the same order: look for a branch on "
            "the process index, or for shapes that differ between hosts.",
        ),
        example="jax.errors.JaxRuntimeError: INTERNAL: Core halted unexpectedly: INTERNAL: "
        "Accelerator device halted prematurely. An unexpected peer shows up in the launch group "
        "with a different launch id than the current group leader.",
        reason="chip_failure",
    ),
    Failure(
        kind="tpu.chip_failure",
        cause=Cause.TPU,
        is_nodes_fault=True,
        patterns=("Core halted unexpectedly", "has unexpectedly gone down"),
        summary="a TPU core halted or a link failed",
        advice=(
            "If it follows the program to another slice, look for an out-of-bounds access in a "
            "custom kernel. If it stays with this slice, replace the slice.",
        ),
        example="jax.errors.JaxRuntimeError: INTERNAL: Core halted unexpectedly: Accelerator "
        "device halted prematurely",
        reason="chip_failure",
    ),
    Failure(
        kind="tpu.hang",
        cause=Cause.TPU,
        role=Role.ECHO,
        patterns=("Megascale hang detected", "Megascale detects a hang", "HANG_DETECTED"),
        summary="the TPU slices hung",
        advice=(_FIND_THE_FIRST,),
        example="RuntimeError: Megascale hang detected: Timed out waiting for 4 graphs to complete",
        reason="hang",
    ),
    Failure(
        kind="vllm.warm_up_out_of_memory",
        cause=Cause.GPU,
        patterns=("CUDA out of memory occurred when warming up",),
        summary="the GPU ran out of memory as vLLM warmed up",
        quote=r"CUDA out of memory occurred[^\n.]{0,80}",
        advice=("Lower max_num_seqs or gpu_memory_utilization.",),
        example="RuntimeError: CUDA out of memory occurred when warming up sampler with 1024 "
        "dummy requests. Please try lowering `max_num_seqs` or `gpu_memory_utilization` when "
        "initializing the engine.",
        reason="out_of_memory",
    ),
    Failure(
        kind="gpu.out_of_memory",
        cause=Cause.GPU,
        patterns=(
            "CUDA out of memory",
            "CUDA error: out of memory",
            "CUDA_ERROR_OUT_OF_MEMORY",
            "HIP out of memory",
        ),
        unless=(_CU_INIT,),
        summary="the GPU ran out of memory",
        quote=r"(?:CUDA|HIP) out of memory\. Tried to allocate [^\n]{1,140}? free",
        advice=(
            _SMALLER,
            "Check with nvidia-smi that no other process shares the GPU: Ray does not hold a task "
            "with a fraction of num_gpus to that share of its memory.",
            "If much is reserved but unallocated, set "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
        ),
        example="torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 "
        "has a total capacity of 79.15 GiB of which 1.06 GiB is free. Including non-PyTorch "
        "memory, this process has 78.08 GiB memory in use.",
        reason="out_of_memory",
    ),
    Failure(
        kind="gpu.xla_out_of_memory",
        cause=Cause.GPU,
        patterns=(
            "RESOURCE_EXHAUSTED: Out of memory while trying to allocate",
            "RESOURCE_EXHAUSTED: Failed to allocate request for",
        ),
        summary="the GPU ran out of memory",
        advice=(
            _SMALLER,
            "Each JAX process takes 75% of the GPU as it starts. Raise "
            "XLA_PYTHON_CLIENT_MEM_FRACTION for a process that is alone, and lower it for those "
            "that share a GPU.",
        ),
        example="jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while "
        "trying to allocate 17179869184 bytes.",
        reason="out_of_memory",
    ),
    Failure(
        kind="nccl.duplicate_gpu",
        cause=Cause.GPU,
        patterns=(*_NCCL, "NCCL WARN "),
        needs=(r"Duplicate GPU detected|Multiple Ranks are using the same GPU",),
        summary="two ranks were given the same GPU",
        quote=r"(?:Duplicate GPU detected|Multiple Ranks are using the same GPU)[^\n']{0,120}",
        advice=(
            "Give each rank a whole GPU (num_gpus=1). Where a worker sees several, call "
            "torch.cuda.set_device with its local rank before the first collective.",
        ),
        example="torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, invalid "
        "usage\n"
        "Last error:\n"
        "Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 1000",
        reason="nccl",
    ),
    Failure(
        kind="nccl.no_interface",
        cause=Cause.GPU,
        patterns=(*_NCCL, "NCCL WARN "),
        needs=(r"no (?:socket )?interface found",),
        summary="NCCL found no network interface",
        quote=r"(?:Bootstrap : |NET/Socket : )?no (?:socket )?interface found",
        advice=(
            "Set NCCL_SOCKET_IFNAME to an interface that every node has (see `ip addr`), or unset "
            "it.",
        ),
        example="torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, internal "
        "error\n"
        "Last error:\n"
        "Bootstrap : no socket interface found",
        reason="nccl",
    ),
    Failure(
        kind="nccl.shared_memory",
        cause=Cause.GPU,
        patterns=(*_NCCL, "NCCL WARN "),
        needs=(r"creating shared memory segment|failed to extend /dev/shm",),
        summary="NCCL could not get shared memory in /dev/shm",
        quote=r"(?:Error while creating shared memory segment|"
        r"failed to extend /dev/shm)[^\n']{0,140}",
        advice=(
            "Enlarge /dev/shm: --shm-size in Docker, or an emptyDir with medium: Memory in "
            "Kubernetes.",
        ),
        example="torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled "
        "system error\n"
        "Last error:\n"
        "Error while creating shared memory segment /dev/shm/nccl-Xq3v1T (size 9637888)",
        reason="nccl",
    ),
    Failure(
        kind="nccl.locked_memory",
        cause=Cause.GPU,
        patterns=_NCCL,
        needs=(
            r"Call to ibv_(?:reg_mr\w{0,8}|"
            r"create_[cq][qp]) failed with error Cannot allocate memory",
        ),
        summary="NCCL could not lock memory for InfiniBand",
        quote=r"Call to ibv_[^\n']{1,120}",
        advice=(
            "Lift the limit on locked memory before `ray start`: `ulimit -l unlimited`, --ulimit "
            "memlock=-1 in Docker, or the IPC_LOCK capability in Kubernetes.",
        ),
        example="torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled "
        "system error\n"
        "Last error:\n"
        "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory",
        reason="nccl",
    ),
    Failure(
        kind="nccl.infiniband_setup",
        cause=Cause.GPU,
        patterns=_NCCL,
        needs=(r"Call to ibv_\w{1,30} failed",),
        summary="NCCL could not set up InfiniBand or RoCE",
        quote=r"Call to ibv_[^\n']{1,140}",
        advice=(
            "Check with ibstat that the ports are active, and that NCCL_IB_HCA and "
            "NCCL_IB_GID_INDEX suit every node. NCCL_IB_DISABLE=1 falls back to slower sockets.",
        ),
        example="torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled "
        "system error\n"
        "Last error:\n"
        "Call to ibv_modify_qp failed with error Invalid argument errno 22",
        reason="nccl",
    ),
    # A peer that has died gives the same completion as a bad link does.
    Failure(
        kind="nccl.infiniband_transfer",
        cause=Cause.GPU,
        role=Role.ECHO,
        patterns=_NCCL,
        needs=(r"NET/IB ?: Got completion",),
        summary="an InfiniBand transfer to another rank failed",
        quote=r"NET/IB ?: Got completion[^\n']{0,140}",
        advice=(
            "Read the last lines of the peer that it names. If that one was healthy, check the "
            "link (ibstat, ib_write_bw), and on a large network raise NCCL_IB_TIMEOUT.",
        ),
        example="torch.distributed.DistBackendError: NCCL error: remote process exited or there "
        "was a network error\n"
        "Last error:\n"
        "NET/IB : Got completion from peer 10.0.0.7<41234> with status=12 opcode=0 len=0 vendor "
        "err 129 (Recv)",
        reason="nccl",
    ),
    Failure(
        kind="nccl.out_of_memory",
        cause=Cause.GPU,
        patterns=_NCCL,
        needs=(r"Cuda failure (?:2 )?'out of memory'|Failed to CUDA calloc",),
        summary="the GPU ran out of memory for NCCL's buffers",
        quote=r"Cuda failure (?:2 )?'out of memory'|Failed to CUDA calloc[^\n']{0,60}",
        advice=(
            "NCCL allocates outside the framework's pool, so leave it room: lower the batch size, "
            "or the share of the GPU that the framework takes.",
        ),
        example="torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled "
        "cuda error\n"
        "Last error:\n"
        "Cuda failure 2 'out of memory'",
        reason="nccl",
    ),
    Failure(
        kind="nccl.cuda_error",
        cause=Cause.GPU,
        patterns=_NCCL,
        needs=(r"Cuda failure |Failed to bind NVLink SHARP",),
        summary="a CUDA call failed inside NCCL",
        quote=r"(?:Cuda failure |Failed to bind NVLink SHARP)[^\n]{1,140}",
        advice=(
            "NCCL_DEBUG=INFO shows the call. Check that the driver suits NCCL's CUDA version, and "
            "look for Xid lines in the node's dmesg.",
        ),
        example="torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled "
        "cuda error\n"
        "Last error:\n"
        "Cuda failure 217 'peer access is not supported between these two devices'",
        reason="nccl",
    ),
    Failure(
        kind="nccl.cannot_connect",
        cause=Cause.GPU,
        role=Role.ECHO,
        patterns=_NCCL,
        needs=(r"[Cc]onnect to \S{1,80} (?:failed|returned)|[Ss]ocketPollConnect",),
        summary="NCCL could not connect to another rank",
        quote=r"(?:[Cc]onnect to \S{1,80} (?:failed|returned)|[Ss]ocketPollConnect)[^\n']{0,120}",
        advice=(
            "If that rank was alive, set NCCL_SOCKET_IFNAME to the interface that joins the "
            "nodes, and open all TCP ports between them.",
        ),
        example="torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled "
        "system error\n"
        "Last error:\n"
        "socketStartConnect: Connect to 172.17.0.1<43211> failed : Software caused connection "
        "abort",
        reason="nccl",
    ),
    Failure(
        kind="nccl.timeout",
        cause=Cause.GPU,
        role=Role.ECHO,
        patterns=(_WATCHDOG,),
        summary="an NCCL collective timed out waiting for another rank",
        quote=r"WorkNCCL\([^\n]{1,160}?Timeout\(ms\)=\d{1,12}\)",
        advice=(
            "Find the rank that did not reach the collective: compare the ranks' last lines, or "
            "run `py-spy dump` on each. Every rank must run the same collectives in the same "
            "order.",
            "If one rank is only slow, as when it saves a checkpoint, raise the timeout of "
            "init_process_group (timeout_s in Train's TorchConfig).",
        ),
        example="torch.distributed.DistBackendError: [Rank 2] Watchdog caught collective "
        "operation timeout: WorkNCCL(SeqNum=4, OpType=BROADCAST, NumelIn=112, NumelOut=112, "
        "Timeout(ms)=1800000) ran for 1800010 milliseconds before timing out.",
        reason="nccl",
    ),
    Failure(
        kind="gpu.nccl",
        cause=Cause.GPU,
        role=Role.ECHO,
        patterns=_NCCL,
        summary="NCCL failed",
        quote=r"Last error:\n(?P<words>[^\n]{1,200})",
        advice=(_FIND_THE_FIRST, "NCCL_DEBUG=INFO says more."),
        example="torch.distributed.DistBackendError: NCCL communicator was aborted on rank 1.",
        reason="nccl",
    ),
    # PyTorch logs these on every rank, around the error that says what happened.
    Failure(
        kind="nccl.watchdog_notice",
        cause=Cause.GPU,
        role=Role.ECHO,
        patterns=(
            "Some NCCL operations have failed or timed out",
            "we are taking the entire process down",
            "Received a dump signal due to a collective timeout",
            "Observed flight recorder dump signal",
            "preparing to dump debug info",
            "watchdog got stuck for",
        ),
        summary="NCCL's watchdog found a collective that failed or hung",
        quote=r"Some NCCL operations have failed or timed out|"
        r"watchdog got stuck for \d{1,8} ?seconds",
        advice=(_FIND_THE_FIRST,),
        example="[Rank 1] Some NCCL operations have failed or timed out. Due to the asynchronous "
        "nature of CUDA kernels, subsequent GPU operations might run on corrupted/incomplete data.",
    ),
    Failure(
        kind="gpu.device_side_assert",
        cause=Cause.GPU,
        patterns=("device-side assert triggered", "CUDA_ERROR_ASSERT"),
        summary="an assertion failed in a GPU kernel",
        advice=(
            "Most often an index is out of range: a token id beyond the embedding table, or a "
            "label beyond the number of classes. The worker's .err file has the assertion.",
            "The traceback may show a later call. CUDA_LAUNCH_BLOCKING=1, or a run on the CPU, "
            "finds the right one.",
        ),
        example="RuntimeError: CUDA error: device-side assert triggered",
        reason="device_error",
    ),
    Failure(
        kind="gpu.hardware_fault",
        cause=Cause.GPU,
        is_nodes_fault=True,
        patterns=(
            "uncorrectable ECC error encountered",
            "CUDA_ERROR_ECC_UNCORRECTABLE",
            "uncorrectable NVLink error",
            "CUDA_ERROR_NVLINK_UNCORRECTABLE",
            "GPU has fallen off the bus",
        ),
        summary="the GPU has a hardware fault",
        advice=(
            "Take the node out of service, and restart from a checkpoint on another. Xid lines in "
            "its dmesg and `nvidia-smi -q` show whether the GPU needs a reset or replacing.",
        ),
        example="RuntimeError: CUDA error: uncorrectable ECC error encountered",
        reason="device_error",
    ),
    # A rank that dies while its peers read its memory gives them this error.
    Failure(
        kind="gpu.peer_access",
        cause=Cause.GPU,
        role=Role.ECHO,
        patterns=(_PEER_ACCESS,),
        summary="a GPU could not reach another's memory over NVLink",
        advice=(
            "Check whether another rank died first. If none did, look for Xid and SXid lines in "
            "dmesg, and take that node out of service.",
        ),
        example="torch.AcceleratorError: CUDA error: Invalid access of peer GPU memory over "
        "nvlink or a hardware error",
        reason="device_error",
    ),
    Failure(
        kind="gpu.illegal_access",
        cause=Cause.GPU,
        patterns=(
            "an illegal memory access was encountered",
            "CUDA error: misaligned address",
            "CUDA_ERROR_ILLEGAL_ADDRESS",
        ),
        summary="a GPU kernel used a bad address",
        advice=(
            "The traceback may show a later call: CUDA_LAUNCH_BLOCKING=1 or compute-sanitizer "
            "finds the kernel. If only one node does it, look for Xid lines in its dmesg.",
        ),
        example="RuntimeError: CUDA error: an illegal memory access was encountered",
        reason="device_error",
    ),
    Failure(
        kind="gpu.no_kernel_image",
        cause=Cause.GPU,
        patterns=("CUDA error: no kernel image is available",),
        summary="a library was not built for this GPU's architecture",
        advice=(
            "Install a build that covers the GPU's compute capability (compare "
            "torch.cuda.get_arch_list()), or rebuild the extension with it in "
            "TORCH_CUDA_ARCH_LIST.",
        ),
        example="RuntimeError: CUDA error: no kernel image is available for execution on the "
        "device",
        reason="device_error",
    ),
    Failure(
        kind="gpu.invalid_ordinal",
        cause=Cause.GPU,
        patterns=("CUDA error: invalid device ordinal",),
        summary="the code asked for a GPU that this process cannot see",
        advice=(
            "Ray shows a worker only its own GPUs, numbered from 0: use cuda:0 or "
            "ray.train.torch.get_device(), and not the rank or an id from ray.get_gpu_ids().",
        ),
        example="RuntimeError: CUDA error: invalid device ordinal",
        reason="device_error",
    ),
    Failure(
        kind="gpu.busy",
        cause=Cause.GPU,
        patterns=(
            "CUDA error: CUDA-capable device(s) is/are busy",
            "CUDA error: all CUDA-capable devices are busy",
        ),
        summary="the GPU is busy or unavailable",
        advice=(
            "Look in nvidia-smi for another process on a GPU in exclusive mode. If there is none, "
            "the GPU may need a reset.",
        ),
        example="RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable",
        reason="device_error",
    ),
    Failure(
        kind="gpu.driver_unsupported",
        cause=Cause.GPU,
        patterns=(
            "CUDA error: CUDA driver version is insufficient",
            "CUDA error: the provided PTX was compiled with an unsupported toolchain",
        ),
        summary="the NVIDIA driver is too old for this CUDA code",
        advice=(_NEWER_DRIVER,),
        example="RuntimeError: CUDA error: the provided PTX was compiled with an unsupported "
        "toolchain.",
        reason="device_error",
    ),
    Failure(
        kind="gpu.library_start_failed",
        cause=Cause.GPU,
        patterns=(
            "CUDA error: CUBLAS_STATUS_ALLOC_FAILED",
            "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED",
            "cuDNN error: CUDNN_STATUS_NOT_INITIALIZED",
            "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        ),
        summary="cuBLAS or cuDNN could not start",
        advice=(
            "Check in nvidia-smi that the GPU has memory free, and that LD_LIBRARY_PATH brings in "
            "no other version of the library.",
            "An earlier kernel's bad index can also show up here: CUDA_LAUNCH_BLOCKING=1 finds it.",
        ),
        example="RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling "
        "`cublasCreate(handle)`",
        reason="device_error",
    ),
    Failure(
        kind="gpu.device_error",
        cause=Cause.GPU,
        patterns=(
            "CUDA error: ",
            "CUDA_ERROR_LAUNCH_FAILED",
            "CUDNN_STATUS_EXECUTION_FAILED",
            "cuDNN error: ",
        ),
        unless=(_CU_INIT, _PEER_ACCESS),
        summary="the GPU reported an error",
        advice=(
            "CUDA_LAUNCH_BLOCKING=1 finds the call, and Xid lines in dmesg show a hardware fault.",
        ),
        example="RuntimeError: CUDA error: unspecified launch failure",
        reason="device_error",
    ),
    # As CuPy, RAPIDS, Triton and TensorFlow say it.
    Failure(
        kind="gpu.allocation_failed",
        cause=Cause.GPU,
        patterns=(
            "bytes (allocated so far: ",
            "cudaErrorMemoryAllocation",
            "Triton Error [CUDA]: out of memory",
            "by allocator GPU_",
        ),
        summary="the GPU ran out of memory",
        quote=r"OOM when allocating tensor with shape ?\[[\d,]{0,60}\]",
        advice=(
            "Put less on the GPU at once, and check with nvidia-smi that no other process shares "
            "it.",
        ),
        example="cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 8,000,000,000 bytes "
        "(allocated so far: 12,000,000,000 bytes).",
        reason="out_of_memory",
    ),
    Failure(
        kind="gpu.driver_too_old",
        cause=Cause.GPU,
        patterns=(
            "NVIDIA driver on your system is too old",
            "CUDA driver version is insufficient",
            "cudaErrorInsufficientDriver",
        ),
        summary="the NVIDIA driver is too old for this build of the framework",
        quote=r"The NVIDIA driver on your system is too old \(found version \d{1,8}\)",
        advice=(_NEWER_DRIVER,),
        example="RuntimeError: The NVIDIA driver on your system is too old (found version 11040). "
        "Please update your GPU driver",
    ),
    Failure(
        kind="gpu.driver_mismatch",
        cause=Cause.GPU,
        is_nodes_fault=True,
        patterns=(
            "unsupported display driver / cuda driver combination",
            "forward compatibility was attempted on non supported HW",
            "Driver/library version mismatch",
        ),
        summary="the NVIDIA driver's libraries do not match its kernel module",
        quote=r"Error 80[34]: [^\n(]{1,80}",
        advice=(
            "Reboot a node whose driver was upgraded. In a container, keep /usr/local/cuda/compat "
            "out of the library path, so that the host's libcuda is loaded.",
        ),
        example="RuntimeError: Unexpected error from cudaGetDeviceCount(). Did you run some cuda "
        "functions before calling NumCudaDevices() that might have already set an error? Error "
        "803: system has unsupported display driver / cuda driver combination",
    ),
    Failure(
        kind="gpu.fabric_not_ready",
        cause=Cause.GPU,
        is_nodes_fault=True,
        patterns=("Error 802: system not yet initialized", "CUDA_ERROR_SYSTEM_NOT_READY"),
        summary="the node's NVSwitch fabric is not ready",
        quote=r"Error 802: system not yet initialized",
        advice=("Start nvidia-fabricmanager on the node, in the same version as the driver.",),
        example="RuntimeError: Unexpected error from cudaGetDeviceCount(). Did you run some cuda "
        "functions before calling NumCudaDevices() that might have already set an error? Error "
        "802: system not yet initialized",
    ),
    Failure(
        kind="gpu.not_visible",
        cause=Cause.GPU,
        patterns=(
            "No CUDA GPUs are available",
            "no CUDA-capable device is detected",
            "no GPUs found!",
            "No supported gpu backend found",
            "but torch.cuda.is_available() is False",
            "No visible GPU devices",
        ),
        summary="the process sees no GPU",
        quote=r"Attempting to deserialize object on a CUDA device but \S{1,30} is False",
        advice=(
            "Ray hides GPUs from code that asks for none: set num_gpus on the task or actor, "
            "use_gpu=True in ScalingConfig, or --entrypoint-num-gpus for the driver.",
            "If it should need no GPU, move tensors to the CPU before they are returned, or load "
            'them with map_location="cpu".',
        ),
        example="RuntimeError: No CUDA GPUs are available",
    ),
    Failure(
        kind="gpu.no_driver",
        cause=Cause.GPU,
        patterns=(
            "Found no NVIDIA driver on your system",
            "libcuda.so.1: cannot open shared object file",
            "NVML Shared Library Not Found",
            "Driver Not Loaded",
        ),
        summary="the process found no NVIDIA driver",
        quote=r"Found no NVIDIA driver on your system",
        advice=(
            "Set num_gpus, so that it runs on a GPU node. If it did, check that nvidia-smi works "
            "there, and that the container was given the GPU.",
        ),
        example="RuntimeError: Found no NVIDIA driver on your system. Please check that you have "
        "an NVIDIA GPU and installed a driver",
    ),
    Failure(
        kind="gpu.start_failed",
        cause=Cause.GPU,
        patterns=(
            "CUDA unknown error",
            "CUDA driver initialization failed",
            "Unexpected error from cudaGetDeviceCount()",
            "NVMLError_Unknown",
            "NVMLError_GpuIsLost",
            "Failed to initialize NVML",
        ),
        summary="CUDA could not start",
        quote=r"Error \d{1,3}: [^\n(]{1,80}",
        advice=(
            "Run nvidia-smi in the same container. If it fails, restart the pod or the node; if "
            "it works, check that CUDA_VISIBLE_DEVICES is valid and is set before CUDA starts.",
        ),
        example="RuntimeError: CUDA driver initialization failed, you might not have a CUDA gpu.",
    ),
    Failure(
        kind="gpu.cpu_only_build",
        cause=Cause.EXCEPTION,
        patterns=(
            "Torch not compiled with CUDA enabled",
            "Distributed package doesn't have NCCL built in",
            "Unknown backend: 'gpu' requested",
            "Backend 'cuda' is not in the list of known backends",
        ),
        summary="the framework cannot use a GPU here",
        advice=(
            "Install its CUDA build in the image or in runtime_env: a torch wheel for CUDA, or "
            "jax[cuda12]. If that is there, check that the task or actor sets num_gpus.",
        ),
        example="AssertionError: Torch not compiled with CUDA enabled",
    ),
    Failure(
        kind="gpu.cudnn_version",
        cause=Cause.GPU,
        patterns=(
            "cuDNN version incompatibility",
            "Loaded runtime CuDNN library",
            "DNN library initialization failed",
        ),
        summary="cuDNN could not be used",
        quote=r"cuDNN version incompatibility: [^\n.]{1,120}|Loaded runtime CuDNN library: "
        r"\S{1,12} but source was compiled with:? [\d.]{1,12}",
        advice=(
            "Install the cuDNN version that the framework was built with, and take other copies "
            "out of LD_LIBRARY_PATH. A GPU with no memory free can also stop cuDNN from starting.",
        ),
        example="RuntimeError: cuDNN version incompatibility: PyTorch was compiled  against (8, "
        "7, 0) but found runtime version (8, 2, 4). PyTorch already comes bundled with cuDNN.",
    ),
    Failure(
        kind="tpu.not_found",
        cause=Cause.TPU,
        patterns=("Unable to initialize backend 'tpu'", "Failed to get global TPU topology"),
        unless=(_SLICE_BUILDER,),
        summary="JAX could not use a TPU",
        advice=(
            'Request resources={"TPU": …}, so that it runs on a TPU host, and install jax[tpu] '
            "there. Every host of a slice must start JAX together. Set JAX_PLATFORMS=cpu for a "
            "process that needs no TPU.",
        ),
        example="RuntimeError: Unable to initialize backend 'tpu': INTERNAL: Failed to get global "
        "TPU topology.",
    ),
)
