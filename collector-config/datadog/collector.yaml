# A gateway from Ray's emitters to Datadog's OTLP intake. The `datadog` exporter is not used, since
# it acknowledges logs that are only in its memory.
#
#   DD_API_KEY           an API key
#   DD_SITE              such as datadoghq.eu (default datadoghq.com)
#   GATEWAY_MEMORY_MIB   above this, emitters are told to wait (default 400)

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: ${env:GATEWAY_MEMORY_MIB:-400}
  transform:
    error_mode: ignore
    log_statements:
      # Record attributes are what `@job_id:...` searches, and the job's ids are on the resource.
      - merge_maps(log.attributes, resource.attributes, "insert")
      # Datadog would take `status` for the severity.
      - set(log.attributes["ray.status"], log.attributes["status"]) where log.attributes["status"] != nil
      - delete_key(log.attributes, "status")
      # It would take a body that is a JSON object apart: the line would be gone, and keys such as
      # `timestamp` or `job_id` would compete with ours. The keys are in `fields.*` already.
      - set(log.body, Concat(["json=", log.body], "")) where IsMatch(log.body, "^(json=)*[[:space:]]*[{][[:space:]]*[\"}]")
      # For reading back. Datadog's own time is in milliseconds, which loses the order of lines, and
      # its status is "info" for a line with no level. Its exporter sets the same two names.
      - set(log.attributes["otel.timestamp"], String(log.time_unix_nano)) where log.time_unix_nano != 0
      - set(log.attributes["otel.severity_number"], String(log.severity_number)) where log.severity_number != 0
      # For `logs --follow`, to find a record that is shipped long after it was written.
      - set(log.attributes["ray.arrived_ms"], String(UnixMilli(Now())))
  # What the monitors show of an event, as `alert_*`. Their messages cannot escape a value: an `@`
  # in one would notify whoever it names, and a job's id could be a shell command.
  transform/alerts:
    error_mode: ignore
    log_statements:
      - conditions:
          - log.attributes["event.name"] != nil and log.attributes["event.name"] != "raylog_otel.heartbeat"
        statements:
          - merge_maps(log.cache, log.attributes, "insert")
          - >-
            keep_keys(log.cache, ["job_owner", "failure.summary", "reason", "resources", "task_name",
            "host.name", "k8s.pod.name", "dead_node_id", "dead_node_host", "tpu.slice", "tpu_worker_id"])
          - set(log.cache["job_owner"], "unknown") where log.cache["job_owner"] == nil
          - set(log.cache["job"], Coalesce([log.attributes["job_name"], log.attributes["submission_id"], log.attributes["job_id"], "unknown"]))
          - replace_pattern(log.cache["dead_node_id"], "^(.{12}).*", "$$1")
          - replace_all_patterns(log.cache, "value", "[[:cntrl:]`]", " ")
          - replace_all_patterns(log.cache, "value", "<([A-Za-z!@#/?])", "‹$$1")
          - replace_all_patterns(log.cache, "value", "@", "＠")
          - replace_all_patterns(log.cache, "value", "[{][{]+", "{")

          # The command. An id that is no plain word is spelt in hex.
          - set(log.cache["why"], "--from datadog")
          - >-
            set(log.cache["why"], Concat([log.cache["why"], "--cluster", log.attributes["ray.session"]], " "))
            where IsMatch(log.attributes["ray.session"], "^[A-Za-z0-9_.-]+$$")
          - set(log.cache["id"], Coalesce([log.attributes["submission_id"], log.attributes["job_id"], ""]))
          - set(log.cache["hex"], Hex(log.cache["id"])) where not IsMatch(log.cache["id"], "^([A-Za-z0-9][A-Za-z0-9_.:+=/-]*)?$$")
          - replace_pattern(log.cache["hex"], "(..)", "\\x$$1")
          - set(log.cache["why"], Format("jobs %s", [log.cache["why"]])) where log.cache["id"] == ""
          - set(log.cache["why"], Format("why %s %s", [log.cache["id"], log.cache["why"]])) where log.cache["id"] != "" and log.cache["hex"] == nil
          - set(log.cache["why"], Format("why %s -- $$'%s'", [log.cache["why"], log.cache["hex"]])) where log.cache["hex"] != nil
          - delete_matching_keys(log.cache, "^(id|hex)$$")

          - replace_all_patterns(log.cache, "key", "[.]", "_")
          - replace_all_patterns(log.cache, "key", "^", "alert_")
          - merge_maps(log.attributes, log.cache, "upsert")

exporters:
  otlp_http:
    endpoint: https://otlp.${env:DD_SITE:-datadoghq.com}
    headers:
      dd-api-key: ${env:DD_API_KEY}
    # No queue, no retry and no batch processor: an emitter is acknowledged only once the backend
    # has the data, and until then it holds its place in Ray's files.
    sending_queue:
      enabled: false
    retry_on_failure:
      enabled: false

extensions:
  health_check:
    endpoint: 0.0.0.0:13133

service:
  extensions: [health_check]
  pipelines:
    logs:
      receivers: [otlp]
      processors: [memory_limiter, transform, transform/alerts]
      exporters: [otlp_http]
