"""What launchers and libraries put before each line of a process, where several share a file.

The rest of such a line is parsed like any other. Prefixes can be stacked, the outermost first.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from raylog_otel.schema import Attr

ATTRIBUTES: dict[str, tuple[str, Callable[[bytes], str | int]]] = {
    "rank": (Attr.RANK, int),
    "local_rank": (Attr.LOCAL_RANK, int),
    "pid": (Attr.PID, int),
    "name": (Attr.PROCESS_TITLE, bytes.decode),
}


@dataclass(frozen=True, slots=True)
class Prefix:
    first_bytes: bytes  # Each byte that it can begin with.
    pattern: str  # Its groups are those in ATTRIBUTES.
    literal: bytes  # Text that it always has. One that ordinary prints can look like has none.
    example: str = field(kw_only=True)  # A real one. A test runs it.


_RANK = r"(?P<rank>\d{1,9})"
_PID = r" pid=(?P<pid>\d{1,9})\)(?: |$)"
_VLLM_NAME = r"(?P<name>(?:EngineCore|APIServer|ApiServer_|VllmWorker|Worker_[A-Z]P)\w{0,60})"

# Ray's echo of a worker's line has this shape too. The colour or the pid tells them apart.
PROCESS = Prefix(
    b"(", rf"\((?P<name>\w[\w =.-]{{0,79}}){_PID}", b" pid=", example="(Worker pid=91) "
)
IN_VLLM_COLOURS = r"\x1b\[[01];36m\([^()\x1b]{1,100}\)\x1b\[0;0m "

# The first row that fits reads a prefix.
PREFIXES = (
    # torch's tracebacks and logging. Its C++ marks only a message's first line: that is a format.
    Prefix(b"[", rf"\[rank{_RANK}\]:(?!\[[IWEF]\d{{4}} ) ?", b"[rank", example="[rank0]: "),
    # torchrun --tee
    Prefix(b"[", r"\[default(?P<local_rank>\d{1,4})\]:", b"[default", example="[default0]:"),
    # mpirun --tag-output. Open MPI 5 adds a space, and 4 does not.
    Prefix(b"[", rf"\[\d{{1,9}},{_RANK}\]<std(?:out|err)>: ?", b"]<std", example="[1,0]<stderr>: "),
    # vLLM
    Prefix(
        b"(",
        rf"\({_VLLM_NAME}(?: rank={_RANK})?{_PID}",
        b" pid=",
        example="(VllmWorker rank=0 pid=91) ",
    ),
    PROCESS,
    # srun --label, which pads the task's number to the width of the largest
    Prefix(b" 0123456789", r" {0,5}(?P<rank>\d{1,6}):(?: |$)", b"", example=" 0: "),
    # torchrun --tee --role NAME
    Prefix(
        b"[", r"\[(?!rank\d)[A-Za-z_-]{1,64}(?P<local_rank>\d{1,4})\]:", b"", example="[trainer0]:"
    ),
)
