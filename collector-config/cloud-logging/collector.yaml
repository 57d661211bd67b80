# A gateway from Ray's emitters to Cloud Logging, through Google's Telemetry API. It signs in with
# Application Default Credentials (Workload Identity, or GOOGLE_APPLICATION_CREDENTIALS), which
# need roles/telemetry.writer and roles/serviceusage.serviceUsageConsumer.
#
#   GOOGLE_CLOUD_PROJECT   the project that keeps the logs, with telemetry.googleapis.com enabled
#   GATEWAY_MEMORY_MIB     above this, emitters are told to wait (default 400)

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
      # Only record attributes become `labels`, and the job's ids are on the resource.
      - statements:
          - merge_maps(log.attributes, resource.attributes, "insert")
          # Google keeps only six digits of a number with a fraction. The line stays a number, for
          # `sourceLocation`.
          - set(log.cache["line"], log.attributes["code.line.number"]) where log.attributes["code.line.number"] != nil
          - stringify_all(log.attributes)
          - set(log.attributes["code.line.number"], log.cache["line"]) where log.cache["line"] != nil
      # Each entry stores its resource too. Keep only what Google derives `resource.type` from.
      - statements:
          - keep_matching_keys(resource.attributes, "^(service|host|k8s|cloud|gcp)[.]")
          - set(resource.attributes["gcp.project_id"], "${env:GOOGLE_CLOUD_PROJECT}")

exporters:
  otlp_http:
    endpoint: https://telemetry.googleapis.com
    auth:
      authenticator: google_client_auth
    # No queue, no retry and no batch processor: an emitter is acknowledged only once the backend
    # has the data, and until then it holds its place in Ray's files.
    sending_queue:
      enabled: false
    retry_on_failure:
      enabled: false

extensions:
  health_check:
    endpoint: 0.0.0.0:13133
  google_client_auth:
    project: ${env:GOOGLE_CLOUD_PROJECT}
    quota_project: ${env:GOOGLE_CLOUD_PROJECT}

service:
  extensions: [health_check, google_client_auth]
  pipelines:
    logs:
      receivers: [otlp]
      processors: [memory_limiter, transform]
      exporters: [otlp_http]
