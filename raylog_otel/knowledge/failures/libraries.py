"""Failures of imports and pickling, and of PyTorch, JAX, vLLM, Hugging Face and their kin."""

from raylog_otel.knowledge.failures.row import Failure, Role
from raylog_otel.schema import Cause

_READ_THE_OTHER = "If it waited for another process of the job, read that one's last lines."
_SAME_VERSIONS = "Install the same versions on the driver and on every node."
_HF_TOKEN = "Set HF_TOKEN on every node or in runtime_env's env_vars."

ROWS = (
    Failure(
        kind="numpy.version",
        cause=Cause.EXCEPTION,
        patterns=(
            "numpy.dtype size changed",
            "numpy.ndarray size changed",
            "compiled using NumPy 1.x cannot be run",
            "_ARRAY_API not found",
            "multiarray failed to import",
            "No module named 'numpy._core",
            "was removed in the NumPy 2.0 release",
        ),
        summary="a package or a pickle was made for another version of NumPy",
        advice=(
            "Upgrade the package that fails, or pin NumPy to the major version that it expects, "
            'such as "numpy<2".',
            _SAME_VERSIONS,
        ),
        example="ValueError: numpy.dtype size changed, may indicate binary incompatibility. "
        "Expected 96 from C header, got 88 from PyObject",
    ),
    Failure(
        kind="protobuf.version",
        cause=Cause.EXCEPTION,
        patterns=(
            "Descriptors cannot be created directly",
            "Descriptors cannot not be created directly",
            "Protobuf Gencode/Runtime",
            "from 'google.protobuf",
            "AttributeError: 'google._upb._message.",
        ),
        summary="a package does not suit the installed version of protobuf",
        quote=r"gencode \S{1,20} runtime [\d.]{0,20}\d",
        advice=(
            "Upgrade the package that raised it, or pin protobuf to the version that it was made "
            "for (3.20 for very old code).",
        ),
        example="google.protobuf.runtime_version.VersionError: Detected incompatible Protobuf "
        "Gencode/Runtime versions when loading trace.proto: gencode 6.31.1 runtime 5.29.5. "
        "Runtime version cannot be older than the linked gencode version.",
    ),
    Failure(
        kind="import.remote_code",
        cause=Cause.EXCEPTION,
        patterns=("No module named 'transformers_modules",),
        summary="a model's own code is not loaded in this worker",
        advice=(
            "Load a model or tokenizer that needs trust_remote_code inside the task or actor, "
            "instead of passing it in.",
        ),
        example="ModuleNotFoundError: No module named 'transformers_modules'",
    ),
    Failure(
        kind="import.setuptools",
        cause=Cause.EXCEPTION,
        patterns=("No module named 'pkg_resources'", "No module named 'distutils'"),
        advice=(
            'Upgrade the package that imports it, or install "setuptools<81", which provides it, '
            "in the image or in runtime_env.",
        ),
        example="ModuleNotFoundError: No module named 'pkg_resources'",
    ),
    Failure(
        kind="import.module_missing",
        cause=Cause.EXCEPTION,
        patterns=(
            "No module named ",
            "but it was not found in your environment",
            "Missing optional dependency",
            "No package metadata was found for",
            "seems to be not installed",
        ),
        advice=(
            "Install the package on every node: in the image, or under pip or uv in runtime_env.",
            "If it is your own code, ship it with working_dir or py_modules in runtime_env.",
        ),
        example="ModuleNotFoundError: No module named 'einops'",
    ),
    Failure(
        kind="import.name_missing",
        cause=Cause.EXCEPTION,
        patterns=("cannot import name '",),
        unless=("circular import",),
        quote=r"ImportError: cannot import name '\w{1,80}' from '[\w.]{1,100}'",
        advice=(
            "The installed version of that module lacks the name: pin the version that the code "
            "was written for, in the image or in runtime_env.",
        ),
        example="ImportError: cannot import name 'AdamW' from 'transformers' "
        "(/opt/venv/transformers/__init__.py)",
    ),
    Failure(
        kind="pickle.unpicklable",
        cause=Cause.EXCEPTION,
        patterns=(
            "cannot pickle '",
            "Can't pickle ",
            "Cannot pickle files",
            "Can't get local object",
            "cannot be pickled",
            "due to non-trivial __cinit__",
        ),
        unless=("isn't serializable",),
        summary="an object could not be pickled",
        quote=r"(?:cannot pickle '|Can't pickle |Cannot pickle files)[^\n]{1,160}",
        advice=(
            "Create locks, clients, connections and open files inside the task or actor, instead "
            "of passing or capturing them. ray.util.inspect_serializability finds the object that "
            "holds one.",
        ),
        example="TypeError: cannot pickle '_thread.lock' object",
    ),
    Failure(
        kind="pickle.code_differs",
        cause=Cause.EXCEPTION,
        patterns=(
            "Can't get attribute '",
            "unsupported pickle protocol",
            "TypeError: code() takes at most",
            "TypeError: code expected at",
            "TypeError: code() argument",
        ),
        summary="a pickle was written with other code or versions than those that read it",
        advice=(
            "Use the same versions of Python and its packages where it is written and where it is "
            "read, and define its classes in a module that both can import.",
        ),
        example="AttributeError: Can't get attribute '_unpickle_block' on <module "
        "'pandas._libs.internals'>",
    ),
    Failure(
        kind="torch.weights_only",
        cause=Cause.EXCEPTION,
        patterns=("Weights only load failed",),
        summary="torch.load with weights_only refused an object in the checkpoint",
        quote=r"Unsupported (?:global: GLOBAL|operand) \S{1,120}",
        advice=(
            "Since PyTorch 2.6, torch.load reads only weights by default. Allow the class with "
            "torch.serialization.add_safe_globals, or pass weights_only=False for a file that you "
            "trust.",
        ),
        example="_pickle.UnpicklingError: Weights only load failed. This file can still be "
        "loaded\n"
        "\tWeightsUnpickler error: Unsupported global: GLOBAL argparse.Namespace was not an "
        "allowed global by default.",
    ),
    Failure(
        kind="checkpoint.corrupt",
        cause=Cause.EXCEPTION,
        patterns=(
            "PytorchStreamReader failed",
            "Error while deserializing header",
            "pickle data was truncated",
            "invalid load key, ",
        ),
        summary="the file is cut short or corrupt",
        advice=(
            "Fetch it again or use an earlier checkpoint, and check that it is no Git LFS "
            "pointer. Write such files from one rank, under a temporary name, and then rename "
            "them.",
        ),
        example="RuntimeError: PytorchStreamReader failed reading zip archive: failed finding "
        "central directory",
    ),
    Failure(
        kind="checkpoint.write_failed",
        cause=Cause.EXCEPTION,
        patterns=("PytorchStreamWriter failed", "] . unexpected pos "),
        summary="torch.save could not write the file",
        advice=("Most often the disk is full: check the volume's free space and quota.",),
        example="RuntimeError: [enforce fail at inline_container.cc:764] . PytorchStreamWriter "
        "failed writing file data/12: file write failed",
    ),
    Failure(
        kind="checkpoint.mismatch",
        cause=Cause.EXCEPTION,
        patterns=("Error(s) in loading state_dict for",),
        summary="the checkpoint does not fit the model",
        quote=r"(?:size mismatch for |(?:Missing|Unexpected) key\(s\) in state_dict)[^\n]{1,200}",
        advice=(
            "Build the model with the settings that it was saved with. Keys that start with "
            '"module." or "_orig_mod." come from saving a DDP or compiled wrapper: save the model '
            "inside it.",
        ),
        example="RuntimeError: Error(s) in loading state_dict for Net:\n"
        '\tMissing key(s) in state_dict: "fc.weight", "fc.bias".',
    ),
    Failure(
        kind="torch.collate",
        cause=Cause.EXCEPTION,
        patterns=(
            "Trying to resize storage that is not resizable",
            "stack expects each tensor to be equal size",
            "each element in list of batch should be of equal size",
        ),
        summary="tensors of different shapes could not be put in one batch",
        advice=(
            "Resize or pad the samples to one shape, channels included, or give the DataLoader a "
            "collate_fn that does.",
        ),
        example="RuntimeError: stack expects each tensor to be equal size, but got [3, 224, 224] "
        "at entry 0 and [1, 224, 224] at entry 5",
    ),
    Failure(
        kind="torch.shape_mismatch",
        cause=Cause.EXCEPTION,
        patterns=(
            "shapes cannot be multiplied",
            "must match the size of tensor",
            "is invalid for input of size",
            "Sizes of tensors must match except",
            "to match target batch_size",
            "Given groups=",
        ),
        advice=(
            "Print the shapes just before the failing call, and compare them with what the layer "
            "expects. If it fails late, look at the last, shorter batch and at unusual samples.",
        ),
        example="RuntimeError: mat1 and mat2 shapes cannot be multiplied (32x512 and 768x10)",
    ),
    Failure(
        kind="torch.device_mismatch",
        cause=Cause.EXCEPTION,
        patterns=(
            "Expected all tensors to be on the same device",
            "Input type (torch.FloatTensor) and weight type (torch.cuda",
            "Input type (torch.cuda.FloatTensor) and weight type (torch.FloatTensor)",
            "No backend type associated with device type cpu",
        ),
        advice=(
            "Move the model and each tensor to one device with .to(device). In Train, that is "
            "ray.train.torch.get_device().",
        ),
        example="RuntimeError: Expected all tensors to be on the same device, but found at least "
        "two devices, cuda:0 and cpu!",
    ),
    Failure(
        kind="torch.dtype_mismatch",
        cause=Cause.EXCEPTION,
        patterns=(
            "must have the same dtype",
            "expected scalar type ",
            "expected m1 and m2 to have the same dtype",
            "expected mat1 and mat2 to have the same dtype",
            "Found dtype ",
            ") and bias type (",
        ),
        advice=(
            "Cast the input to the dtype that the call expects. NumPy and Ray Data give float64 "
            "by default, where a model has float32; class labels must be int64.",
        ),
        example="RuntimeError: mat1 and mat2 must have the same dtype, but got Double and Float",
    ),
    Failure(
        kind="torch.index_out_of_range",
        cause=Cause.EXCEPTION,
        patterns=("IndexError: Target ", "index out of range in self"),
        advice=(
            "Labels must be below the number of classes, and token ids below the size of the "
            "embedding table. Check the data's largest and smallest values.",
        ),
        example="IndexError: Target 12 is out of bounds.",
    ),
    Failure(
        kind="training.not_finite",
        cause=Cause.EXCEPTION,
        patterns=(
            "is non-finite, so it cannot be clipped",
            "returned nan values in its",
            "probability tensor contains either",
            "Current loss scale already at minimum",
            "Loss is NaN",
            "loss is NaN",
            "Loss is nan",
            "loss is nan",
            "loss is inf",
            "Loss is inf",
        ),
        summary="values became NaN or infinite",
        quote=r"The total norm [^\n]{1,80}? is non-finite",
        advice=(
            "Check the inputs for NaN, and prefer bfloat16 to float16. In training, lower the "
            "learning rate; torch.autograd.set_detect_anomaly(True) finds the operation.",
        ),
        example="RuntimeError: The total norm of order 2.0 for gradients from `parameters` is "
        "non-finite, so it cannot be clipped.",
    ),
    Failure(
        kind="torch.inplace_change",
        cause=Cause.EXCEPTION,
        patterns=("has been modified by an inplace operation",),
        summary="a tensor that the backward pass needs was changed in place",
        quote=r"modified by an inplace operation: [^\n]{1,200}? instead",
        advice=(
            "torch.autograd.set_detect_anomaly(True) shows the operation. Replace `+=` or "
            "inplace=True there with a form that makes a new tensor.",
        ),
        example="RuntimeError: one of the variables needed for gradient computation has been "
        "modified by an inplace operation: [torch.FloatTensor [2, 4]], which is output 0 of "
        "Sigmoid, is at version 1; expected version 0 instead.",
    ),
    Failure(
        kind="torch.no_gradient",
        cause=Cause.EXCEPTION,
        patterns=("does not require grad and does not have a grad_fn",),
        advice=(
            "The loss depends on no trainable tensor: look for no_grad, detach or frozen "
            "parameters. With adapters and gradient checkpointing, pass use_reentrant=False.",
        ),
        example="RuntimeError: element 0 of tensors does not require grad and does not have a "
        "grad_fn",
    ),
    Failure(
        kind="torch.meta_tensor",
        cause=Cause.EXCEPTION,
        patterns=("Cannot copy out of meta tensor",),
        summary="a model's weights were never loaded, or were offloaded",
        quote=r"Cannot copy out of meta tensor; no data!",
        advice=(
            "Do not call .to() on a model that was loaded with device_map. For one that was built "
            "on the meta device, call to_empty() and then load its weights.",
        ),
        example="NotImplementedError: Cannot copy out of meta tensor; no data!",
    ),
    Failure(
        kind="torch.fp16_gradients",
        cause=Cause.EXCEPTION,
        patterns=("Attempting to unscale FP16 gradients",),
        advice=("Keep the trainable parameters in float32 under fp16 autocast, or use bf16.",),
        example="ValueError: Attempting to unscale FP16 gradients.",
    ),
    Failure(
        kind="torch.gradient_twice",
        cause=Cause.EXCEPTION,
        patterns=("Expected to mark a variable ready only once",),
        summary="DDP got a parameter's gradient twice in one step",
        quote=r"Parameter at index \d+[^\n]{0,160}? has been marked as ready twice"
        r"|Expected to mark a variable ready only once(?![\s\S]{0,4000}Parameter at index)",
        advice=(
            "With gradient checkpointing, pass use_reentrant=False. Or, if the graph never "
            "changes, give DDP static_graph=True.",
        ),
        example="RuntimeError: Expected to mark a variable ready only once. This error is caused "
        "by one of the following reasons: 1) Use of a module parameter outside the `forward` "
        "function.",
    ),
    Failure(
        kind="torch.unused_parameters",
        cause=Cause.EXCEPTION,
        patterns=(
            "Expected to have finished reduction in the prior iteration",
            "has parameters that were not used in producing the loss",
        ),
        summary="some parameters got no gradient under DDP",
        quote=r"Expected to have finished reduction in the prior iteration|"
        r"parameters that were not used in producing the loss",
        advice=(
            "Freeze the unused parameters, or pass find_unused_parameters=True to DDP "
            "(parallel_strategy_kwargs in Train's prepare_model). TORCH_DISTRIBUTED_DEBUG=DETAIL "
            "names them.",
        ),
        example="RuntimeError: Expected to have finished reduction in the prior iteration before "
        "starting a new one.",
    ),
    Failure(
        kind="torch.ranks_differ",
        cause=Cause.EXCEPTION,
        patterns=(
            "Detected mismatch between collectives on ranks",
            "DDP expects same model across all ranks",
            "appears not to match sizes of the same param",
            "op.preamble.length <= op.nbytes",
        ),
        summary="the ranks disagree on a collective or on the model",
        advice=(
            "Every rank must build the same model, and run the same collectives in the same order "
            "with the same shapes. Look for a branch on the rank or on the data.",
        ),
        example="RuntimeError: DDP expects same model across all ranks, but Rank 1 has 162 "
        "params, while rank 0 has inconsistent 160 params.",
    ),
    Failure(
        kind="torch.fork_after_cuda",
        cause=Cause.EXCEPTION,
        patterns=("Cannot re-initialize CUDA in forked subprocess",),
        summary="a forked process tried to use CUDA",
        quote=r"Cannot re-initialize CUDA in forked subprocess",
        advice=(
            'Keep CUDA out of DataLoader workers and other children, or start them with "spawn": '
            "multiprocessing_context in a DataLoader, VLLM_WORKER_MULTIPROC_METHOD in vLLM.",
        ),
        example="RuntimeError: Cannot re-initialize CUDA in forked subprocess. To use CUDA with "
        "multiprocessing, you must use the 'spawn' start method",
    ),
    Failure(
        kind="torch.no_process_group",
        cause=Cause.EXCEPTION,
        patterns=(
            "Default process group has not been initialized",
            "using env:// rendezvous: environment variable",
        ),
        summary="torch.distributed is not set up in this process",
        advice=(
            "Run this code inside a TorchTrainer's training function, or set MASTER_ADDR, "
            "MASTER_PORT, RANK and WORLD_SIZE and call init_process_group first.",
        ),
        example="ValueError: Error initializing torch.distributed using env:// rendezvous: "
        "environment variable RANK expected, but not set",
    ),
    Failure(
        kind="torch.no_interface",
        cause=Cause.EXCEPTION,
        patterns=("Unable to find address for: ", "Unable to find interface for: "),
        summary="Gloo found no network interface",
        advice=("Set GLOO_SOCKET_IFNAME to an interface that every node has (see `ip addr`).",),
        example="RuntimeError: [enforce fail at gloo/transport/tcp/device.cc:83] ifa != nullptr. "
        "Unable to find address for: eth1",
    ),
    Failure(
        kind="build.toolchain_missing",
        cause=Cause.EXCEPTION,
        patterns=(
            "Failed to find C compiler",
            "No working C++ compiler found",
            "Ninja is required to load C++ extensions",
            "CUDA_HOME environment variable is not set",
            "CUDA_HOME does not exist",
            "does not match the version torch was compiled with",
        ),
        summary="a kernel could not be compiled on this node",
        advice=(
            "Put gcc, g++ and ninja in the image. A CUDA extension also needs the toolkit in "
            "torch's CUDA version, with CUDA_HOME set.",
        ),
        example="RuntimeError: Failed to find C compiler. Please specify via CC environment "
        "variable.",
    ),
    Failure(
        kind="jax.traced_value",
        cause=Cause.EXCEPTION,
        patterns=(
            "Attempted boolean conversion of traced",
            "Abstract tracer value encountered",
            "__array__() was called on traced",
            "__index__() method was called on traced",
            "Array boolean indices must be concrete",
            "Shapes must be 1D sequences of concrete values",
        ),
        summary="the code needs the value of an array that JAX is tracing",
        advice=(
            "Under jit, use jnp.where or jax.lax.cond for a branch, and jax.numpy in place of "
            "NumPy. Or name the argument in static_argnames.",
        ),
        example="jax.errors.TracerBoolConversionError: Attempted boolean conversion of traced "
        "array with shape bool[].",
    ),
    Failure(
        kind="jax.deleted_array",
        cause=Cause.EXCEPTION,
        patterns=("Array has been deleted",),
        advice=("An argument that was donated (donate_argnums) is gone: use the call's result.",),
        example="RuntimeError: Array has been deleted with shape=float32[3].",
    ),
    Failure(
        kind="jax.mesh_mismatch",
        cause=Cause.EXCEPTION,
        patterns=(
            "must be >= the product of mesh_shape",
            "must equal the product of mesh_shape",
            "which implies that the global size of its dimension",
            "but the dimension size is",
            "not evenly divisible by the corresponding mesh axis",
        ),
        summary="the mesh does not fit the devices or the array",
        quote=r"Number of devices [^\n]{1,100}|(?:global size of its dimension|"
        r"array axis \d+ is partitioned)[^\n]{1,140}",
        advice=(
            "The mesh's axes must multiply to jax.device_count(), and divide each dimension that "
            "they shard. On several hosts, call jax.distributed.initialize() first.",
        ),
        example="ValueError: Number of devices 4 must be >= the product of mesh_shape (2, 8)",
    ),
    Failure(
        kind="vllm.kv_cache",
        cause=Cause.GPU,
        patterns=(
            "that can be stored in KV cache",
            "larger than the available KV cache memory",
            "No available memory for the cache blocks",
        ),
        summary="vLLM's KV cache does not fit in the GPU's memory",
        quote=r"max seq len \([^\n]{1,160}? KV cache (?:memory )?\([^\n)]{1,20}\)|"
        r"No available memory for the cache blocks",
        advice=(
            "Lower max_model_len, raise gpu_memory_utilization, or spread the model over more "
            "GPUs with tensor_parallel_size.",
        ),
        example="ValueError: The model's max seq len (32768) is larger than the maximum number of "
        "tokens that can be stored in KV cache (8192). Try increasing `gpu_memory_utilization`",
    ),
    Failure(
        kind="vllm.gpu_occupied",
        cause=Cause.GPU,
        patterns=("on startup is less than", "Error in memory profiling"),
        summary="other processes hold GPU memory that vLLM counts on",
        quote=r"Free memory on device [^\n]{1,160}? GiB\)(?=\.)",
        advice=(
            "End the other processes on that GPU (nvidia-smi lists them), or lower "
            "gpu_memory_utilization.",
        ),
        example="ValueError: Free memory on device (20.1/79.2 GiB) on startup is less than "
        "desired GPU memory utilization (0.9, 71.28 GiB). Decrease GPU memory utilization",
    ),
    Failure(
        kind="gpu.too_old",
        cause=Cause.GPU,
        patterns=(
            "Bfloat16 is only supported on GPUs with",
            "is not supported for the current GPU. Minimum capability",
            "FlashAttention only supports Ampere GPUs or newer",
            "Your setup doesn't support bf16",
            "does not support bfloat16. Please switch",
        ),
        summary="this GPU lacks a feature that the model asks for",
        quote=r"Bfloat16 is only supported[^\n]{1,160}?has compute capability \d{1,2}\.\d",
        advice=(
            "Use a newer GPU (accelerator_type in Ray), or do without the feature: float16 in "
            'place of bfloat16 (dtype="half" in vLLM), or another quantisation or attention '
            "backend.",
        ),
        example="ValueError: Bfloat16 is only supported on GPUs with compute capability of at "
        "least 8.0. Your Tesla V100 GPU has compute capability 7.0. You can use float16 instead",
    ),
    Failure(
        kind="vllm.worker_died",
        cause=Cause.EXCEPTION,
        patterns=("died unexpectedly",),
        needs=(r"(?:Worker proc \S+|RayWorkerProc rank=.{1,100}?|Engine core process \S+) died",),
        summary="a process of vLLM died",
        advice=(
            "Exit code -9 mostly comes from the kernel's OOM killer: check the node's dmesg. For "
            "another signal, PYTHONFAULTHANDLER=1 prints the Python frame.",
        ),
        example="Worker proc VllmWorker-1 died unexpectedly (exit code: -9), shutting down "
        "executor.",
    ),
    Failure(
        kind="vllm.max_model_len",
        cause=Cause.EXCEPTION,
        patterns=("is greater than the derived max_model_len",),
        summary="max_model_len is more than the model supports",
        quote=r"User-specified max_model_len [^\n]{1,160}?config\.json\)",
        advice=("Lower max_model_len to the model's limit, or leave it unset.",),
        example="ValueError: User-specified max_model_len (16384) is greater than the derived "
        "max_model_len (max_position_embeddings=8192 or model_max_length=None in model's "
        "config.json).",
    ),
    Failure(
        kind="llm.prompt_too_long",
        cause=Cause.EXCEPTION,
        patterns=(
            "is longer than the maximum model length",
            "This model's maximum context length is",
        ),
        summary="a prompt is longer than the model's context",
        advice=(
            "Shorten or filter the prompts, ask for fewer output tokens, or raise max_model_len "
            "if the model allows it.",
        ),
        example="ValueError: The decoder prompt (length 9120) is longer than the maximum model "
        "length of 8192.",
    ),
    Failure(
        kind="vllm.tensor_parallel",
        cause=Cause.EXCEPTION,
        patterns=("must be divisible by tensor parallel size",),
        advice=(
            "Choose a tensor_parallel_size that divides the number of attention heads; "
            "pipeline_parallel_size can use further GPUs.",
        ),
        example="ValueError: Total number of attention heads (28) must be divisible by tensor "
        "parallel size (8).",
    ),
    Failure(
        kind="vllm.too_few_gpus",
        cause=Cause.EXCEPTION,
        patterns=(
            "s exceeds the total number of available ",
            "vLLM engine cannot start without",
            "Cannot provide a placement group of",
            "larger than the number of available GPUs",
            "Failed to infer device type",
        ),
        summary="vLLM did not get the GPUs that it needs",
        advice=(
            "It needs tensor_parallel_size times pipeline_parallel_size GPUs, one of them on the "
            "engine's own node. Compare that with its num_gpus or placement group, and with `ray "
            "status`.",
        ),
        example="ValueError: The number of required GPUs exceeds the total number of available "
        "GPUs in the placement group.",
    ),
    Failure(
        kind="model.unknown_architecture",
        cause=Cause.EXCEPTION,
        patterns=(
            "Transformers does not recognize this architecture",
            "] are not supported for now",
        ),
        summary="the installed library does not know this model's architecture",
        quote=r"has model type `[^`\n]{1,60}`|"
        r"Model architectures \[[^\]\n]{1,160}\] are not supported",
        advice=(
            "Upgrade transformers, and vLLM if it is used, to a version that has this model, on "
            "every node.",
        ),
        example="ValueError: The checkpoint you are trying to load has model type `qwen3` but "
        "Transformers does not recognize this architecture.",
    ),
    Failure(
        kind="huggingface.gated",
        cause=Cause.EXCEPTION,
        patterns=(
            "You are trying to access a gated repo",
            "Cannot access gated repo",
            "is a gated repository",
            "is a gated dataset on the Hub",
        ),
        summary="the Hugging Face repository is gated, and this process has no access",
        quote=r"Access to (?:model|dataset) \S{1,120} is restricted[^\n.]{0,60}|"
        r"Cannot access gated repo for url \S{1,160}",
        advice=(
            "Accept its terms on the Hub, with the account that the token belongs to.",
            _HF_TOKEN,
        ),
        example="huggingface_hub.errors.GatedRepoError: 401 Client Error.\n"
        "Cannot access gated repo for url "
        "https://huggingface.co/meta-llama/Llama-3.1-8B/resolve/main/config.json.",
    ),
    Failure(
        kind="huggingface.rate_limited",
        cause=Cause.EXCEPTION,
        patterns=("Too Many Requests", "too many 429 error responses"),
        needs=(r"huggingface|hf\.co/",),
        summary="the Hugging Face Hub is limiting the rate of requests",
        advice=(
            "Download once to a shared HF_HOME, and run the workers with HF_HUB_OFFLINE=1. With "
            "HF_TOKEN set, the limit is higher.",
        ),
        example="huggingface_hub.errors.HfHubHTTPError: 429 Client Error: Too Many Requests for "
        "url: https://huggingface.co/api/models/gpt2",
    ),
    Failure(
        kind="huggingface.not_found",
        cause=Cause.EXCEPTION,
        patterns=(
            "is not a valid model identifier",
            "Repository Not Found for url",
            "Revision Not Found for url",
            "Entry Not Found for url",
            "doesn't exist on the Hub or cannot be accessed",
        ),
        summary="the Hugging Face Hub has no such repository or file, or it is private",
        quote=r"\S{1,120} is not a local folder and is not a valid model identifier|"
        r"\w{1,10} Not Found for url: \S{1,160}",
        advice=(
            "Check its name and revision. For a private one, set HF_TOKEN on every node or in "
            "runtime_env's env_vars.",
        ),
        example="OSError: acme/bert-larg is not a local folder and is not a valid model "
        "identifier listed on 'https://huggingface.co/models'",
    ),
    # The Hub answers 401 for a gated or missing repository too. Only its own error says which.
    Failure(
        kind="huggingface.token_refused",
        cause=Cause.EXCEPTION,
        patterns=(
            "401 Client Error",
            "403 Client Error",
            "401 Unauthorized",
            "403 Forbidden",
            "Invalid user token",
        ),
        needs=(r"huggingface_hub\.|Invalid user token",),
        summary="the Hugging Face Hub refused the token",
        advice=(
            "Check that the token is valid and has the rights that this call needs.",
            _HF_TOKEN,
        ),
        example="huggingface_hub.errors.HfHubHTTPError: 401 Client Error: Unauthorized for url: "
        "https://huggingface.co/api/repos/create",
    ),
    Failure(
        kind="huggingface.bad_path",
        cause=Cause.EXCEPTION,
        patterns=(
            "Repo id must be in the form",
            "Repo id must use alphanumeric chars",
            "Incorrect path_or_model_id",
            "does not appear to have a file named",
            "Error no file named ",
        ),
        summary="the model's files were not found",
        advice=(
            "Check that the folder exists, with all of the model's files, on the node where this "
            "ran. A path that does not exist is taken for the name of a repository.",
        ),
        example="huggingface_hub.errors.HFValidationError: Repo id must be in the form "
        "'repo_name' or 'namespace/repo_name': '/mnt/models/llama'. Use `repo_type` argument if "
        "needed.",
    ),
    Failure(
        kind="huggingface.offline",
        cause=Cause.EXCEPTION,
        patterns=(
            "We couldn't connect to 'http",
            "outgoing traffic has been disabled",
            "offline mode is enabled",
            "cannot find the requested files in the local cache",
            "host='huggingface.co'",
        ),
        summary="the files are not cached, and the Hugging Face Hub was not reached",
        quote=r"outgoing traffic has been disabled|We couldn't connect to '[^'\n]{1,100}'",
        advice=(
            "Download them to an HF_HOME that every node sees. Or let the nodes reach the Hub, "
            "with HF_HUB_OFFLINE unset.",
        ),
        example="OSError: We couldn't connect to 'https://huggingface.co' to load the files, and "
        "couldn't find them in the cached files.",
    ),
    Failure(
        kind="huggingface.remote_code",
        cause=Cause.EXCEPTION,
        patterns=(
            "contains custom code which must be executed",
            "set the option `trust_remote_code=True`",
            "argument `trust_remote_code=True`",
        ),
        summary="the model needs its own code to be run",
        quote=r"The repository (?:for )?\S{1,120} contains custom code|"
        r"Loading \S{1,120} requires you to execute",
        advice=(
            "Read the repository's code, and then pass trust_remote_code=True, with a fixed "
            "revision.",
        ),
        example="ValueError: The repository acme/encoder contains custom code which must be "
        "executed to correctly load the model.",
    ),
    Failure(
        kind="huggingface.no_padding",
        cause=Cause.EXCEPTION,
        patterns=("Asking to pad but the tokenizer does not have", "Unable to create tensor, you"),
        summary="a batch of texts could not be padded",
        quote=r"Asking to pad but [^\n.]{1,80}|Unable to create tensor, [^\n']{1,80}",
        advice=(
            "Give the tokenizer a pad_token, such as its eos_token, and call it with padding=True "
            "and truncation=True.",
        ),
        example="ValueError: Asking to pad but the tokenizer does not have a padding token. "
        "Please select a token to use as `pad_token`",
    ),
    Failure(
        kind="huggingface.no_loss",
        cause=Cause.EXCEPTION,
        patterns=("The model did not return a loss from the inputs",),
        advice=("Name the targets' column `labels`: Trainer drops columns that the model lacks.",),
        example="ValueError: The model did not return a loss from the inputs, only the following "
        "keys: logits. For reference, the inputs it received are input_ids.",
    ),
    Failure(
        kind="huggingface.dataset_script",
        cause=Cause.EXCEPTION,
        patterns=("Dataset scripts are no longer supported",),
        advice=("Load a Parquet copy of the data set, or pin datasets<4.",),
        example="RuntimeError: Dataset scripts are no longer supported, but found wikipedia.py",
    ),
    Failure(
        kind="deepspeed.batch_size",
        cause=Cause.EXCEPTION,
        patterns=("train_batch_size is not equal to micro_batch_per_gpu",),
        advice=(
            "Leave train_batch_size out of DeepSpeed's config, or make it the micro-batch size "
            "times the accumulation steps times the number of workers.",
        ),
        example="AssertionError: Check batch related parameters. train_batch_size is not equal to "
        "micro_batch_per_gpu * gradient_acc_step * world_size 64 != 4 * 2 * 4",
    ),
    Failure(
        kind="parquet.corrupt",
        cause=Cause.EXCEPTION,
        patterns=("Parquet magic bytes not found", "Parquet file size is "),
        summary="a file is cut short, corrupt or not Parquet",
        quote=r"(?:Could not open Parquet input source '[^'\n]{1,160}': )?Parquet (?:magic bytes "
        r"not found in footer|file size is \d{1,3} bytes)",
        advice=(
            "Write that file again, or remove it. If the folder also holds other files, pass "
            'file_extensions=["parquet"].',
        ),
        example="pyarrow.lib.ArrowInvalid: Could not open Parquet input source "
        "'/data/part-7.parquet': Parquet magic bytes not found in footer. Either the file is "
        "corrupted or this is not a parquet file.",
    ),
    Failure(
        kind="image.corrupt",
        cause=Cause.EXCEPTION,
        patterns=("cannot identify image file", "image file is truncated"),
        advice=(
            "The file is corrupt or is no image. Remove it, or catch the error where images are "
            "loaded and skip the sample.",
        ),
        example="PIL.UnidentifiedImageError: cannot identify image file '/data/images/0042.jpg'",
    ),
    Failure(
        kind="vllm.worker_stalled",
        cause=Cause.EXCEPTION,
        role=Role.ECHO,
        patterns=("TimeoutError: RPC call to ",),
        summary="a worker of vLLM did not answer its engine in time",
        advice=(
            "Read that worker's last lines, and `py-spy dump` it while it hangs. If a step is just "
            "slow, raise VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS.",
        ),
        example="TimeoutError: RPC call to execute_model timed out.",
    ),
    Failure(
        kind="torch.rendezvous",
        cause=Cause.EXCEPTION,
        role=Role.ECHO,
        patterns=(
            "waiting for clients. ",
            "The client socket has timed out",
            "The client socket has failed to connect",
            "Timed out initializing process group",
            "RendezvousTimeoutError",
            "RendezvousConnectionError",
            "connectFullMesh failed",
        ),
        summary="not all ranks joined the process group",
        advice=(
            "Check that every rank started, and can reach MASTER_ADDR and MASTER_PORT. On nodes "
            "with several interfaces, set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME.",
        ),
        example="torch.distributed.DistStoreError: Timed out after 601 seconds waiting for "
        "clients. 3/4 clients joined.",
    ),
    Failure(
        kind="torch.collective_timeout",
        cause=Cause.EXCEPTION,
        role=Role.ECHO,
        patterns=(
            "ms for recv operation to complete",
            "ms for send operation to complete",
            "failed to pass monitoredBarrier",
            "wait timeout after ",
        ),
        summary="a collective timed out waiting for another rank",
        quote=r"Timed out waiting \d{1,12}ms for \w{4} operation",
        advice=(
            "Every rank must run the same collectives, and so the same number of batches. `py-spy "
            "dump` on each rank shows where it waits.",
            "If one rank is only slow, raise the timeout of init_process_group (timeout_s in "
            "Train's TorchConfig).",
        ),
        example="RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting "
        "1800000ms for recv operation to complete",
    ),
    Failure(
        kind="jax.peer_lost",
        cause=Cause.EXCEPTION,
        role=Role.ECHO,
        patterns=(
            "JAX distributed service detected fatal errors",
            "stopped sending heartbeats",
            "Barrier timed out",
            "Shutdown barrier has failed",
            "coordination service",
            "Coordination service",
            "CoordinationService",
        ),
        summary="another JAX process failed or did not arrive",
        quote=r"The following tasks are unhealthy[^\n]{0,60}(?:\n/job:\S{1,60})?|"
        r"Barrier timed out[^\n]{0,60}",
        advice=(
            "Read the last lines of the process that it names, and check whether that host was "
            "preempted or ran out of memory.",
        ),
        example="jax.errors.JaxRuntimeError: UNAVAILABLE: The following tasks are unhealthy "
        "(stopped sending heartbeats):\n"
        "/job:jax_worker/replica:0/task:3",
    ),
    Failure(
        kind="exception.peer_lost",
        cause=Cause.EXCEPTION,
        role=Role.ECHO,
        patterns=(
            "Connection closed by peer",
            "Connection closed by remote peer",
            "gloo/transport",
            "DistBackendError",
            "DistNetworkError",
            "DistStoreError",
            "BrokenBarrierError",
            "WorkerHealthCheckFailedError",
            "recvValue failed on",
            "sendBytes failed on",
        ),
        unless=("A worker health check failed",),
        advice=(_READ_THE_OTHER,),
        example="RuntimeError: Connection closed by peer [10.0.0.7]:41234",
    ),
    Failure(
        kind="dataloader.worker_died",
        cause=Cause.EXCEPTION,
        role=Role.WRAPPER,
        patterns=("DataLoader worker (pid",),
        summary="a DataLoader worker died",
        advice=("With num_workers=0, the real error shows in the main process.",),
        example="RuntimeError: DataLoader worker (pid(s) 4312) exited unexpectedly",
    ),
    Failure(
        kind="wrapper.vllm_engine",
        cause=Cause.EXCEPTION,
        role=Role.WRAPPER,
        patterns=(
            "Engine core initialization failed",
            "EngineCore failed to start",
            "EngineCore encountered ",
            "EngineDeadError",
            "WorkerProc initialization failed",
            "Engine process failed to start",
            "Background loop has errored already",
            "] failed to be inspected",
            "Worker failed with error '",
            "RuntimeError: Executor failed.",
            "Frontend process failed during engine core initialization",
        ),
        example="RuntimeError: Engine core initialization failed. See root cause above. Failed "
        "core proc(s): {}",
    ),
    Failure(
        kind="wrapper.datasets",
        cause=Cause.EXCEPTION,
        role=Role.WRAPPER,
        patterns=("An error occurred while generating the dataset",),
        example="datasets.exceptions.DatasetGenerationError: An error occurred while generating "
        "the dataset",
    ),
)
