"""The shapes of timestamps, as parts of regular expressions.

Each has a group `stamp` with the whole seconds, and may have `fraction` and `zone`. A stamp must
hold its numbers in the order of STAMP_FIELDS, which is how the parser reads it.
"""

STAMP_FIELDS = r"(?:(\d{4})[-/]?)?(\d\d)[-/]?(\d\d)[ T_-](\d\d)[:-]?(\d\d)[:-]?(\d\d)"
"""The year, which some leave out, then the month, day, hour, minute and second."""

MINUTES = r":\d\d:"
"""In the stamp of every line, and quick to search for. Text without it has no such stamp."""

UTC_OFFSET = r"[+-]\d\d:?\d\d"

# 2026-12-25 10:16:01
DATE_TIME = r"(?P<stamp>\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)"
# 2026-12-25 10:16:01,154, from Python's logging and from Ray's C++
ASCTIME = DATE_TIME + r",(?P<fraction>\d{3})"
# 2026-12-25T10:16:01.5+02:00, and each shorter form of it
ISO_8601 = (
    r"(?P<stamp>\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d)(?:[.,](?P<fraction>\d{1,9}))?"
    rf"(?: ?(?P<zone>Z|{UTC_OFFSET}))?"
)
# 1225 10:13:24.190115
GLOG = r"(?P<stamp>\d{4} \d\d:\d\d:\d\d)\.(?P<fraction>\d{6,9})"
# 12-25 10:16:01
VLLM = r"(?P<stamp>\d\d-\d\d \d\d:\d\d:\d\d)(?:\.(?P<fraction>\d{3}))?"
# 20261225-102256, in the name of one of libtpu's files
TPU_FILE = r"(?P<stamp>\d{8}-\d{6})"
# 2026-12-25_10-33-49_576419, in the name of a session
SESSION = r"(?P<stamp>\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d)_(?P<fraction>\d{1,9})"
