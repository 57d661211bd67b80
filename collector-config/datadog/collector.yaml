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
      # For reading back. Datadog's own time is in milliseconds, which loses the order of lines, and
      # its status is "info" for a line with no level. Its exporter sets the same two names.
      - set(log.attributes["otel.timestamp"], String(log.time_unix_nano)) where log.time_unix_nano != 0
      - set(log.attributes["otel.severity_number"], String(log.severity_number)) where log.severity_number != 0
      # For `logs --follow`, to find a record that is shipped long after it was written.
      - set(log.attributes["ray.arrived_ms"], String(UnixMilli(Now())))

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
      processors: [memory_limiter, transform]
      exporters: [otlp_http]
