# Values for KubeRay's ray-cluster chart, which ship to the gateway of gateway.yaml:
#
#   helm install logged kuberay/ray-cluster --values helm-values.yaml
#
# The chart already mounts a volume at /tmp/ray. Give each of additionalWorkerGroups the lifecycle.

image:
  repository: REGISTRY/ray-with-raylog # FILL IN: built from ../Dockerfile
  tag: 2.61.0

common:
  containerEnv:
    - name: RAY_START_HOOK
      value: raylog_otel.start_hook
    - name: OTEL_EXPORTER_OTLP_ENDPOINT
      value: http://raylog-gateway:4318
    - name: GATEWAY_TOKEN # Optional, so that Ray starts without it.
      valueFrom: {secretKeyRef: {name: raylog-gateway-token, key: token, optional: true}}
    - {name: OTEL_EXPORTER_OTLP_LOGS_HEADERS, value: Authorization=Bearer%20$(GATEWAY_TOKEN)}
    - {name: RAYLOG_OTEL_PROFILE, value: lean}
    # The chart cannot raise a pod's 30 s of grace, so they are shared out: 5 for the flush, 15 for
    # Ray's drain, and the rest for its exit and the emitter's last lines.
    - name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S
      value: "15"

head:
  rayVersion: 2.61.0
  autoscalerOptions: # With enableInTreeAutoscaling, this gets the autoscaler's log to the emitter.
    volumeMounts:
      - {name: log-volume, mountPath: /tmp/ray}
  lifecycle: &lifecycle
    preStop:
      exec:
        command: [raylog-otel, flush, --timeout=5]

worker:
  lifecycle: *lifecycle
