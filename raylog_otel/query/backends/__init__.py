"""Reads records from VictoriaLogs, Loki, Datadog and Cloud Logging."""
