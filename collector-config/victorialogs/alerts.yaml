# Generated from collector-config/alerts.py by `make alerts`.
#
# Rules for vmalert:
#
#   vmalert -rule=alerts.yaml -datasource.url=http://victorialogs:9428 -notifier.url=http://alertmanager:9093

groups:
  - name: ray
    type: vlogs
    interval: 1m
    rules:
      - alert: RayEnvironmentFailed
        expr: |
          _time:10m {service.name="ray"} event.name:="ray.runtime_env_failed"
          | rename ray.cluster.name as ray_cluster_name
          | stats by (ray_cluster_name, submission_id, job_id) count() as events
        labels:
          severity: warning
        annotations:
          summary: "A runtime environment failed to install for job {{ $labels.submission_id }} {{ $labels.job_id }}"

      - alert: RayOutOfMemoryKill
        expr: |
          _time:10m {service.name="ray"} event.name:="ray.oom_kill"
          | rename ray.cluster.name as ray_cluster_name
          | stats by (ray_cluster_name, node_id, submission_id, job_id) count() as events
        labels:
          severity: warning
        annotations:
          summary: "Ray killed a worker of job {{ $labels.submission_id }} {{ $labels.job_id }} for lack of memory"

      # Needs kubernetes-events.yaml. No other Kubernetes record alerts: a worker that has no
      # Serve replica fails its readiness probe by design.
      - alert: RayContainerOOMKilled
        expr: |
          _time:10m {service.name="ray"} event.name:="k8s.container_exit" reason:="OOMKilled"
          | rename ray.cluster.name as ray_cluster_name, k8s.pod.name as k8s_pod_name
          | stats by (ray_cluster_name, k8s_pod_name) count() as events
        labels:
          severity: critical
        annotations:
          summary: "Kubernetes killed the Ray container of {{ $labels.k8s_pod_name }} for lack of memory"

      - alert: RayWorkerCrashLoop
        expr: |
          _time:10m {service.name="ray"} event.name:="ray.worker_crash"
          | rename ray.cluster.name as ray_cluster_name
          | stats by (ray_cluster_name, submission_id, job_id) count() as events
          | filter events:>=3
        labels:
          severity: warning
        annotations:
          summary: "Workers of job {{ $labels.submission_id }} {{ $labels.job_id }} crashed 3 times or more in 10 minutes"

      - alert: RayNodeDead
        expr: |
          _time:10m {service.name="ray"} event.name:="ray.node_dead"
          | rename ray.cluster.name as ray_cluster_name
          | stats by (ray_cluster_name, dead_node_id) count() as events
        labels:
          severity: critical
        annotations:
          summary: "Ray marked node {{ $labels.dead_node_id }} dead"

      - alert: RayNodeStartFailed
        expr: |
          _time:10m {service.name="ray"} event.name:="ray.node_start_failed"
          | rename ray.cluster.name as ray_cluster_name, host.name as host_name
          | stats by (ray_cluster_name, host_name) count() as events
        labels:
          severity: critical
        annotations:
          summary: "Ray failed to start on {{ $labels.host_name }}"

      # More starts, 5 minutes old or older, than outcomes. Such a node has no id yet.
      - alert: RayNodeStillStarting
        expr: |
          _time:65m {service.name="ray"} event.name:in("ray.node_starting", "ray.node_started", "ray.node_start_failed")
          | rename ray.cluster.name as ray_cluster_name, host.name as host_name
          | stats by (ray_cluster_name, host_name)
              count() if (event.name:="ray.node_starting" _time:offset 5m) as starts,
              count() if (-event.name:="ray.node_starting") as outcomes
          | math starts - outcomes as waiting
          | filter waiting:>0
          | keep ray_cluster_name, host_name, waiting
        labels:
          severity: warning
        annotations:
          summary: "Ray is still starting on {{ $labels.host_name }} after 5 minutes"

      - alert: RayTpuError
        expr: |
          _time:10m {service.name="ray"} event.name:="ray.tpu_error"
          | rename ray.cluster.name as ray_cluster_name, tpu.slice as tpu_slice
          | stats by (ray_cluster_name, tpu_slice, tpu_worker_id, node_id) count() as events
        labels:
          severity: critical
        annotations:
          summary: "TPU worker {{ $labels.tpu_worker_id }} of slice {{ $labels.tpu_slice }} failed"

      - alert: RayGpuError
        expr: |
          _time:10m {service.name="ray"} event.name:="ray.gpu_error"
          | rename ray.cluster.name as ray_cluster_name
          | stats by (ray_cluster_name, node_id, submission_id, job_id) count() as events
        labels:
          severity: warning
        annotations:
          summary: "Job {{ $labels.submission_id }} {{ $labels.job_id }} met a GPU error on node {{ $labels.node_id }}"

      - alert: RayLogsLost
        expr: |
          _time:10m {service.name="ray"} event.name:="raylog_otel.data_lost"
          | rename ray.cluster.name as ray_cluster_name, host.name as host_name
          | stats by (ray_cluster_name, host_name) count() as events
        labels:
          severity: warning
        annotations:
          summary: "Logs of {{ $labels.host_name }} were lost; `raylog-otel status` there says why"

      # A node that is scaled down sends ray.node_stopped, and so is not missed.
      - alert: RayHeartbeatMissing
        expr: |
          _time:30m {service.name="ray"} event.name:="raylog_otel.heartbeat" node_id:*
          -node_id:in(_time:5m {service.name="ray"} event.name:="raylog_otel.heartbeat" | keep node_id)
          -node_id:in(_time:1d {service.name="ray"} event.name:in("ray.node_stopped", "ray.node_start_failed") | keep node_id)
          | rename ray.cluster.name as ray_cluster_name, host.name as host_name
          | stats by (ray_cluster_name, host_name, node_id) count() as heartbeats
        labels:
          severity: critical
        annotations:
          summary: "Node {{ $labels.node_id }} on {{ $labels.host_name }} has been silent for 5 minutes, and did not stop in good order"
