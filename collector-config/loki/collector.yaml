# A gateway from Ray's emitters to Loki. Loki's own settings are in limits.yaml.
#
#   LOKI_URL             such as http://loki:3100; for Grafana Cloud, its OTLP endpoint less /otlp
#   LOKI_TENANT          where Loki has auth_enabled
#   LOKI_AUTHORIZATION   the whole header, if any: "Basic <base64 of user:token>"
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

exporters:
  otlp_http:
    endpoint: ${env:LOKI_URL}/otlp
    headers:
      X-Scope-OrgID: ${env:LOKI_TENANT:-}
      Authorization: ${env:LOKI_AUTHORIZATION:-}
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
      processors: [memory_limiter]
      exporters: [otlp_http]
