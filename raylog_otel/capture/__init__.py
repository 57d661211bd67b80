"""`raylog-otel exec`: runs a command as a job, and records its output, drivers and end."""
