# Generated from collector-config/alerts.py by `make alerts`.
#
# Rules for Loki's ruler: put this file in <rules directory>/<tenant>/. With auth_enabled: false,
# the tenant is `fake`.
#
# Records from files are in streams whose service_instance_id is a node's id. Rules on the
# emitter's own records leave those streams out, so that a long window costs little.

groups:
  - name: ray
    interval: 1m
    rules:
      - alert: RayEnvironmentFailed
        expr: |
          sum by (ray_cluster_name, submission_id, job_id) (count_over_time(
            {service_name="ray"} | event_name="ray.runtime_env_failed" [10m]
          )) > 0
        labels:
          severity: warning
        annotations:
          summary: "A runtime environment failed to install for job {{ $labels.submission_id }} {{ $labels.job_id }}"

      - alert: RayOutOfMemoryKill
        expr: |
          sum by (ray_cluster_name, node_id, submission_id, job_id) (count_over_time(
            {service_name="ray"} | event_name="ray.oom_kill" [10m]
          )) > 0
        labels:
          severity: warning
        annotations:
          summary: "Ray killed a worker of job {{ $labels.submission_id }} {{ $labels.job_id }} for lack of memory"

      # Needs kubernetes-events.yaml. No other Kubernetes record alerts: a worker that has no
      # Serve replica fails its readiness probe by design.
      - alert: RayContainerOOMKilled
        expr: |
          sum by (ray_cluster_name, k8s_pod_name) (count_over_time(
            {service_name="ray", service_instance_id!~"[0-9a-f]{56}"}
            | event_name="k8s.container_exit" | reason="OOMKilled" [10m]
          )) > 0
        labels:
          severity: critical
        annotations:
          summary: "Kubernetes killed the Ray container of {{ $labels.k8s_pod_name }} for lack of memory"

      - alert: RayWorkerCrashLoop
        expr: |
          sum by (ray_cluster_name, submission_id, job_id) (count_over_time(
            {service_name="ray"} | event_name="ray.worker_crash" [10m]
          )) >= 3
        labels:
          severity: warning
        annotations:
          summary: "Workers of job {{ $labels.submission_id }} {{ $labels.job_id }} crashed 3 times or more in 10 minutes"

      - alert: RayNodeDead
        expr: |
          sum by (ray_cluster_name, dead_node_id) (count_over_time(
            {service_name="ray"} | event_name="ray.node_dead" [10m]
          )) > 0
        labels:
          severity: critical
        annotations:
          summary: "Ray marked node {{ $labels.dead_node_id }} dead"

      - alert: RayNodeStartFailed
        expr: |
          sum by (ray_cluster_name, host_name) (count_over_time(
            {service_name="ray", service_instance_id!~"[0-9a-f]{56}"}
            | event_name="ray.node_start_failed" [10m]
          )) > 0
        labels:
          severity: critical
        annotations:
          summary: "Ray failed to start on {{ $labels.host_name }}"

      # More starts, 5 minutes old or older, than outcomes. Such a node has no id yet.
      - alert: RayNodeStillStarting
        expr: |
          sum by (ray_cluster_name, host_name) (count_over_time(
            {service_name="ray", service_instance_id!~"[0-9a-f]{56}"}
            | event_name="ray.node_starting" [1h] offset 5m
          ))
          unless
          sum by (ray_cluster_name, host_name) (count_over_time(
            {service_name="ray", service_instance_id!~"[0-9a-f]{56}"}
            | event_name=~"ray.node_started|ray.node_start_failed" [65m]
          )) >= sum by (ray_cluster_name, host_name) (count_over_time(
            {service_name="ray", service_instance_id!~"[0-9a-f]{56}"}
            | event_name="ray.node_starting" [1h] offset 5m
          ))
        labels:
          severity: warning
        annotations:
          summary: "Ray is still starting on {{ $labels.host_name }} after 5 minutes"

      - alert: RayTpuError
        expr: |
          sum by (ray_cluster_name, tpu_slice, tpu_worker_id, node_id) (count_over_time(
            {service_name="ray"} | event_name="ray.tpu_error" [10m]
          )) > 0
        labels:
          severity: critical
        annotations:
          summary: "TPU worker {{ $labels.tpu_worker_id }} of slice {{ $labels.tpu_slice }} failed"

      - alert: RayGpuError
        expr: |
          sum by (ray_cluster_name, node_id, submission_id, job_id) (count_over_time(
            {service_name="ray"} | event_name="ray.gpu_error" [10m]
          )) > 0
        labels:
          severity: warning
        annotations:
          summary: "Job {{ $labels.submission_id }} {{ $labels.job_id }} met a GPU error on node {{ $labels.node_id }}"

      - alert: RayLogsLost
        expr: |
          sum by (ray_cluster_name, host_name) (count_over_time(
            {service_name="ray", service_instance_id!~"[0-9a-f]{56}"}
            | event_name="raylog_otel.data_lost" [10m]
          )) > 0
        labels:
          severity: warning
        annotations:
          summary: "Logs of {{ $labels.host_name }} were lost; `raylog-otel status` there says why"

      # A node that is scaled down sends ray.node_stopped, and so is not missed.
      - alert: RayHeartbeatMissing
        expr: |
          sum by (ray_cluster_name, host_name, node_id) (count_over_time(
            {service_name="ray", service_instance_id!~"[0-9a-f]{56}"}
            | event_name="raylog_otel.heartbeat" | node_id!="" [30m]
          ))
          unless
          sum by (ray_cluster_name, host_name, node_id) (count_over_time(
            {service_name="ray", service_instance_id!~"[0-9a-f]{56}"}
            | event_name="raylog_otel.heartbeat" [5m]
          ))
          unless
          sum by (ray_cluster_name, host_name, node_id) (count_over_time(
            {service_name="ray", service_instance_id!~"[0-9a-f]{56}"}
            | event_name=~"ray.node_stopped|ray.node_start_failed" [1d]
          ))
        labels:
          severity: critical
        annotations:
          summary: "Node {{ $labels.node_id }} on {{ $labels.host_name }} has been silent for 5 minutes, and did not stop in good order"
