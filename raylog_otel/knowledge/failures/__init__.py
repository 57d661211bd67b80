"""The failures that we know: what each looks like, and what to do about it.

To add one, add a row to the module for its topic. A test runs its example through the emitter and
through `why`.
"""

from raylog_otel.knowledge.failures import cluster, devices, host, libraries, ray

# Of the rows that fit a text, the first root counts, or else the first of any role.
FAILURES = (
    *cluster.ROWS,
    *devices.ROWS,
    *host.ROWS,
    *libraries.ROWS,
    *ray.ROWS,
    *cluster.LAST_ROWS,
)
