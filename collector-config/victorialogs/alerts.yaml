# Generated from collector-config/alerts.py by `make alerts`.
#
# A label that a rule sets to "" is left off the alert. The annotations can still show it, and a
# new value of it makes no new alert.
#
# Rules for vmalert 1.141 or later:
#
#   vmalert -rule=alerts.yaml -datasource.url=http://victorialogs:9428 -notifier.url=http://alertmanager:9093

groups:
  - name: ray
    type: vlogs
    interval: 1m
    rules:
      # An owner's failures with one fingerprint make one alert, which names the latest. That
      # holds across clusters, since each RayJob has a cluster of its own.
      - alert: RayJobFailed
        expr: |
          _time:10m {service.name="ray"} event.name:="ray.job_failed"
          | rename failure.fingerprint as failure_fingerprint, failure.cause as failure_cause, failure.kind as failure_kind, ray.session as ray_session, failure.summary as failure_summary
          | stats by (job_owner, failure_fingerprint, failure_cause, failure_kind) count() as events,
              row_max(_time, submission_id, job_id, job_name, ray_session, failure_summary) as latest
          | unpack_json from latest
          | stats by (job_owner, failure_fingerprint, failure_cause, failure_kind, submission_id, job_id, job_name, ray_session, failure_summary) sum(events) as events
        labels:
          severity: "warning"
          submission_id: ""
          job_id: ""
          job_name: ""
          ray_session: ""
          failure_summary: ""
        annotations:
          summary: >-
            {{ define "text" }}`{{ . | reReplaceAll "[[:cntrl:]`]" " " | reReplaceAll "<([A-Za-z!@#/?])" "‹$1" | reReplaceAll "@([^ ])" "＠$1" }}`{{ end }}Job {{ with or $labels.job_name $labels.submission_id $labels.job_id }}{{ template "text" . }}{{ else }}(unknown){{ end }}{{ with $labels.job_owner }} of {{ template "text" . }}{{ end }} failed{{ with $labels.failure_summary }}: {{ template "text" . }}{{ end }}
          command: >-
            raylog-otel {{ $id := or $labels.submission_id $labels.job_id }}{{ if not $id }}jobs{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }}{{ else if match "^[A-Za-z0-9][A-Za-z0-9_.:+=/-]*$" $id }}why {{ $id }}{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }}{{ else }}why{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }} -- $'{{ printf "%x" $id | reReplaceAll "(..)" "\\x$1" }}'{{ end }}

      # The event comes each minute while a long wait lasts.
      - alert: RayJobWaitingTooLong
        expr: |
          _time:3m {service.name="ray"} event.name:="ray.job_still_waiting"
          | rename ray.cluster.name as ray_cluster_name, ray.session as ray_session
          | stats by (ray_cluster_name, submission_id, job_id, job_name, job_owner) count() as events,
              row_max(_time, ray_session, resources, reason) as latest
          | unpack_json from latest
          | stats by (ray_cluster_name, submission_id, job_id, job_name, job_owner, ray_session, resources, reason) sum(events) as events
        labels:
          severity: "warning"
          ray_session: ""
          resources: ""
          reason: ""
        annotations:
          summary: >-
            {{ define "text" }}`{{ . | reReplaceAll "[[:cntrl:]`]" " " | reReplaceAll "<([A-Za-z!@#/?])" "‹$1" | reReplaceAll "@([^ ])" "＠$1" }}`{{ end }}Job {{ with or $labels.job_name $labels.submission_id $labels.job_id }}{{ template "text" . }}{{ else }}(unknown){{ end }}{{ with $labels.job_owner }} of {{ template "text" . }}{{ end }} has waited over 10 minutes for {{ with $labels.resources }}{{ template "text" . }}{{ else }}(unknown){{ end }}{{ with $labels.reason }}: {{ template "text" . }}{{ end }}
          command: >-
            raylog-otel {{ $id := or $labels.submission_id $labels.job_id }}{{ if not $id }}jobs{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }}{{ else if match "^[A-Za-z0-9][A-Za-z0-9_.:+=/-]*$" $id }}why {{ $id }}{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }}{{ else }}why{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }} -- $'{{ printf "%x" $id | reReplaceAll "(..)" "\\x$1" }}'{{ end }}

      - alert: RayEnvironmentFailed
        expr: |
          _time:10m {service.name="ray"} event.name:="ray.runtime_env_failed"
          | rename ray.cluster.name as ray_cluster_name, ray.session as ray_session, host.name as host_name
          | stats by (ray_cluster_name, submission_id, job_id, job_name, job_owner) count() as events,
              row_max(_time, ray_session, host_name, reason) as latest
          | unpack_json from latest
          | stats by (ray_cluster_name, submission_id, job_id, job_name, job_owner, ray_session, host_name, reason) sum(events) as events
        labels:
          severity: "warning"
          ray_session: ""
          host_name: ""
          reason: ""
          failure_cause: "install"
        annotations:
          summary: >-
            {{ define "text" }}`{{ . | reReplaceAll "[[:cntrl:]`]" " " | reReplaceAll "<([A-Za-z!@#/?])" "‹$1" | reReplaceAll "@([^ ])" "＠$1" }}`{{ end }}The runtime environment of job {{ with or $labels.job_name $labels.submission_id $labels.job_id }}{{ template "text" . }}{{ else }}(unknown){{ end }}{{ with $labels.job_owner }} of {{ template "text" . }}{{ end }} failed to install on {{ with $labels.host_name }}{{ template "text" . }}{{ else }}(unknown){{ end }}{{ with $labels.reason }}: {{ template "text" . }}{{ end }}
          command: >-
            raylog-otel {{ $id := or $labels.submission_id $labels.job_id }}{{ if not $id }}jobs{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }}{{ else if match "^[A-Za-z0-9][A-Za-z0-9_.:+=/-]*$" $id }}why {{ $id }}{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }}{{ else }}why{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }} -- $'{{ printf "%x" $id | reReplaceAll "(..)" "\\x$1" }}'{{ end }}

      - alert: RayOutOfMemoryKill
        expr: |
          _time:10m {service.name="ray"} event.name:="ray.oom_kill"
          | rename ray.cluster.name as ray_cluster_name, ray.session as ray_session, host.name as host_name
          | stats by (ray_cluster_name, node_id, submission_id, job_id, job_name, job_owner) count() as events,
              row_max(_time, ray_session, host_name, task_name) as latest
          | unpack_json from latest
          | stats by (ray_cluster_name, node_id, submission_id, job_id, job_name, job_owner, ray_session, host_name, task_name) sum(events) as events
        labels:
          severity: "warning"
          ray_session: ""
          host_name: ""
          task_name: ""
          failure_cause: "oom"
        annotations:
          summary: >-
            {{ define "text" }}`{{ . | reReplaceAll "[[:cntrl:]`]" " " | reReplaceAll "<([A-Za-z!@#/?])" "‹$1" | reReplaceAll "@([^ ])" "＠$1" }}`{{ end }}Ray killed a worker of job {{ with or $labels.job_name $labels.submission_id $labels.job_id }}{{ template "text" . }}{{ else }}(unknown){{ end }}{{ with $labels.job_owner }} of {{ template "text" . }}{{ end }} for lack of memory on {{ with $labels.host_name }}{{ template "text" . }}{{ else }}(unknown){{ end }}{{ with $labels.task_name }}: {{ template "text" . }}{{ end }}
          command: >-
            raylog-otel {{ $id := or $labels.submission_id $labels.job_id }}{{ if not $id }}jobs{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }}{{ else if match "^[A-Za-z0-9][A-Za-z0-9_.:+=/-]*$" $id }}why {{ $id }}{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }}{{ else }}why{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }} -- $'{{ printf "%x" $id | reReplaceAll "(..)" "\\x$1" }}'{{ end }}

      # Needs kubernetes-events.yaml. No other Kubernetes record alerts: a worker that has no
      # Serve replica fails its readiness probe by design.
      - alert: RayContainerOOMKilled
        expr: |
          _time:35m {service.name="ray"} event.name:="k8s.container_exit" reason:="OOMKilled"
          | rename ray.cluster.name as ray_cluster_name, k8s.pod.name as k8s_pod_name
          | stats by (ray_cluster_name, k8s_pod_name) count() as events
        labels:
          severity: "critical"
          host_name: "{{ $labels.k8s_pod_name }}"
        annotations:
          summary: >-
            {{ define "text" }}`{{ . | reReplaceAll "[[:cntrl:]`]" " " | reReplaceAll "<([A-Za-z!@#/?])" "‹$1" | reReplaceAll "@([^ ])" "＠$1" }}`{{ end }}Kubernetes killed the Ray container of {{ with $labels.k8s_pod_name }}{{ template "text" . }}{{ else }}(unknown){{ end }} for lack of memory
          command: >-
            raylog-otel why --node {{ $labels.k8s_pod_name | reReplaceAll "[^A-Za-z0-9_.-]" "" }}

      - alert: RayWorkerCrashLoop
        expr: |
          _time:10m {service.name="ray"} event.name:="ray.worker_crash"
          | rename ray.cluster.name as ray_cluster_name, ray.session as ray_session
          | stats by (ray_cluster_name, submission_id, job_id, job_name, job_owner) count() as events,
              row_max(_time, ray_session, reason) as latest
          | filter events:>=3
          | unpack_json from latest
          | stats by (ray_cluster_name, submission_id, job_id, job_name, job_owner, ray_session, reason) sum(events) as events
        labels:
          severity: "warning"
          ray_session: ""
          reason: ""
          failure_cause: "crash"
        annotations:
          summary: >-
            {{ define "text" }}`{{ . | reReplaceAll "[[:cntrl:]`]" " " | reReplaceAll "<([A-Za-z!@#/?])" "‹$1" | reReplaceAll "@([^ ])" "＠$1" }}`{{ end }}Workers of job {{ with or $labels.job_name $labels.submission_id $labels.job_id }}{{ template "text" . }}{{ else }}(unknown){{ end }}{{ with $labels.job_owner }} of {{ template "text" . }}{{ end }} crashed 3 times or more in 10 minutes{{ with $labels.reason }}: {{ template "text" . }}{{ end }}
          command: >-
            raylog-otel {{ $id := or $labels.submission_id $labels.job_id }}{{ if not $id }}jobs{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }}{{ else if match "^[A-Za-z0-9][A-Za-z0-9_.:+=/-]*$" $id }}why {{ $id }}{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }}{{ else }}why{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }} -- $'{{ printf "%x" $id | reReplaceAll "(..)" "\\x$1" }}'{{ end }}

      - alert: RayNodeDead
        expr: |
          _time:30m {service.name="ray"} event.name:="ray.node_dead"
          | rename ray.cluster.name as ray_cluster_name
          | stats by (ray_cluster_name, dead_node_id) count() as events,
              row_max(_time, dead_node_host) as latest
          | unpack_json from latest
          | stats by (ray_cluster_name, dead_node_id, dead_node_host) sum(events) as events
        labels:
          severity: "critical"
          dead_node_host: ""
          host_name: "{{ $labels.dead_node_host }}"
        annotations:
          summary: >-
            {{ define "text" }}`{{ . | reReplaceAll "[[:cntrl:]`]" " " | reReplaceAll "<([A-Za-z!@#/?])" "‹$1" | reReplaceAll "@([^ ])" "＠$1" }}`{{ end }}Ray marked node {{ with $labels.dead_node_host }}{{ template "text" . }}{{ else }}(unknown){{ end }} dead
          command: >-
            raylog-otel why --node {{ printf "%.12s" $labels.dead_node_id | reReplaceAll "[^A-Za-z0-9_.-]" "" }}

      # A head takes the GCS along, and then nothing is left to mark it dead.
      - alert: RayRayletDied
        expr: |
          _time:10m {service.name="ray"} event.name:="ray.node_stopped" reason:="its raylet was killed or crashed"
          | rename ray.cluster.name as ray_cluster_name, host.name as host_name
          | stats by (ray_cluster_name, host_name, node_id) count() as events
        labels:
          severity: "critical"
        annotations:
          summary: >-
            {{ define "text" }}`{{ . | reReplaceAll "[[:cntrl:]`]" " " | reReplaceAll "<([A-Za-z!@#/?])" "‹$1" | reReplaceAll "@([^ ])" "＠$1" }}`{{ end }}The raylet on {{ with $labels.host_name }}{{ template "text" . }}{{ else }}(unknown){{ end }} was killed or crashed
          command: >-
            raylog-otel why --node {{ $labels.host_name | reReplaceAll "[^A-Za-z0-9_.-]" "" }}

      - alert: RayNodeStartFailed
        expr: |
          _time:10m {service.name="ray"} event.name:="ray.node_start_failed"
          | rename ray.cluster.name as ray_cluster_name, host.name as host_name
          | stats by (ray_cluster_name, host_name) count() as events,
              row_max(_time, reason) as latest
          | unpack_json from latest
          | stats by (ray_cluster_name, host_name, reason) sum(events) as events
        labels:
          severity: "critical"
          reason: ""
        annotations:
          summary: >-
            {{ define "text" }}`{{ . | reReplaceAll "[[:cntrl:]`]" " " | reReplaceAll "<([A-Za-z!@#/?])" "‹$1" | reReplaceAll "@([^ ])" "＠$1" }}`{{ end }}Ray failed to start on {{ with $labels.host_name }}{{ template "text" . }}{{ else }}(unknown){{ end }}{{ with $labels.reason }}: {{ template "text" . }}{{ end }}
          command: >-
            raylog-otel why --node {{ $labels.host_name | reReplaceAll "[^A-Za-z0-9_.-]" "" }}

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
          severity: "warning"
        annotations:
          summary: >-
            {{ define "text" }}`{{ . | reReplaceAll "[[:cntrl:]`]" " " | reReplaceAll "<([A-Za-z!@#/?])" "‹$1" | reReplaceAll "@([^ ])" "＠$1" }}`{{ end }}Ray is still starting on {{ with $labels.host_name }}{{ template "text" . }}{{ else }}(unknown){{ end }} after 5 minutes
          command: >-
            raylog-otel why --node {{ $labels.host_name | reReplaceAll "[^A-Za-z0-9_.-]" "" }}

      - alert: RayTpuError
        expr: |
          _time:10m {service.name="ray"} event.name:="ray.tpu_error"
          | rename ray.cluster.name as ray_cluster_name, tpu.slice as tpu_slice, ray.session as ray_session, host.name as host_name
          | stats by (ray_cluster_name, tpu_slice, tpu_worker_id, node_id, job_owner) count() as events,
              row_max(_time, submission_id, job_id, job_name, ray_session, host_name, reason) as latest
          | unpack_json from latest
          | stats by (ray_cluster_name, tpu_slice, tpu_worker_id, node_id, job_owner, submission_id, job_id, job_name, ray_session, host_name, reason) sum(events) as events
        labels:
          severity: "critical"
          submission_id: ""
          job_id: ""
          job_name: ""
          ray_session: ""
          host_name: ""
          reason: ""
          failure_cause: "tpu"
        annotations:
          summary: >-
            {{ define "text" }}`{{ . | reReplaceAll "[[:cntrl:]`]" " " | reReplaceAll "<([A-Za-z!@#/?])" "‹$1" | reReplaceAll "@([^ ])" "＠$1" }}`{{ end }}TPU worker {{ with $labels.tpu_worker_id }}{{ template "text" . }}{{ else }}(unknown){{ end }} of slice {{ with $labels.tpu_slice }}{{ template "text" . }}{{ else }}(unknown){{ end }} failed on {{ with $labels.host_name }}{{ template "text" . }}{{ else }}(unknown){{ end }} under job {{ with or $labels.job_name $labels.submission_id $labels.job_id }}{{ template "text" . }}{{ else }}(unknown){{ end }}{{ with $labels.job_owner }} of {{ template "text" . }}{{ end }}{{ with $labels.reason }}: {{ template "text" . }}{{ end }}
          command: >-
            raylog-otel {{ $id := or $labels.submission_id $labels.job_id }}{{ if not $id }}jobs{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }}{{ else if match "^[A-Za-z0-9][A-Za-z0-9_.:+=/-]*$" $id }}why {{ $id }}{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }}{{ else }}why{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }} -- $'{{ printf "%x" $id | reReplaceAll "(..)" "\\x$1" }}'{{ end }}

      - alert: RayGpuError
        expr: |
          _time:10m {service.name="ray"} event.name:="ray.gpu_error"
          | rename ray.cluster.name as ray_cluster_name, ray.session as ray_session, host.name as host_name
          | stats by (ray_cluster_name, node_id, submission_id, job_id, job_name, job_owner) count() as events,
              row_max(_time, ray_session, host_name, reason) as latest
          | unpack_json from latest
          | stats by (ray_cluster_name, node_id, submission_id, job_id, job_name, job_owner, ray_session, host_name, reason) sum(events) as events
        labels:
          severity: "warning"
          ray_session: ""
          host_name: ""
          reason: ""
          failure_cause: "gpu"
        annotations:
          summary: >-
            {{ define "text" }}`{{ . | reReplaceAll "[[:cntrl:]`]" " " | reReplaceAll "<([A-Za-z!@#/?])" "‹$1" | reReplaceAll "@([^ ])" "＠$1" }}`{{ end }}Job {{ with or $labels.job_name $labels.submission_id $labels.job_id }}{{ template "text" . }}{{ else }}(unknown){{ end }}{{ with $labels.job_owner }} of {{ template "text" . }}{{ end }} met a GPU error on {{ with $labels.host_name }}{{ template "text" . }}{{ else }}(unknown){{ end }}{{ with $labels.reason }}: {{ template "text" . }}{{ end }}
          command: >-
            raylog-otel {{ $id := or $labels.submission_id $labels.job_id }}{{ if not $id }}jobs{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }}{{ else if match "^[A-Za-z0-9][A-Za-z0-9_.:+=/-]*$" $id }}why {{ $id }}{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }}{{ else }}why{{ with $labels.ray_session }} --cluster {{ . | reReplaceAll "[^A-Za-z0-9_.-]" "" }}{{ end }} -- $'{{ printf "%x" $id | reReplaceAll "(..)" "\\x$1" }}'{{ end }}

      - alert: RayLogsLost
        expr: |
          _time:10m {service.name="ray"} event.name:="raylog_otel.data_lost"
          | rename ray.cluster.name as ray_cluster_name, host.name as host_name
          | stats by (ray_cluster_name, host_name) count() as events,
              row_max(_time, reason) as latest
          | unpack_json from latest
          | stats by (ray_cluster_name, host_name, reason) sum(events) as events
        labels:
          severity: "warning"
          reason: ""
        annotations:
          summary: >-
            {{ define "text" }}`{{ . | reReplaceAll "[[:cntrl:]`]" " " | reReplaceAll "<([A-Za-z!@#/?])" "‹$1" | reReplaceAll "@([^ ])" "＠$1" }}`{{ end }}Logs of {{ with $labels.host_name }}{{ template "text" . }}{{ else }}(unknown){{ end }} were lost{{ with $labels.reason }}: {{ template "text" . }}{{ end }}
          command: >-
            raylog-otel logs --node {{ $labels.host_name | reReplaceAll "[^A-Za-z0-9_.-]" "" }} --source raylog_otel --level error

      # A node that is scaled down sends ray.node_stopped, and so is not missed.
      - alert: RayHeartbeatMissing
        expr: |
          _time:30m {service.name="ray"} event.name:="raylog_otel.heartbeat" node_id:*
          -node_id:in(_time:5m {service.name="ray"} event.name:="raylog_otel.heartbeat" | keep node_id)
          -node_id:in(_time:1d {service.name="ray"} event.name:in("ray.node_stopped", "ray.node_start_failed") | keep node_id)
          | rename ray.cluster.name as ray_cluster_name, host.name as host_name
          | stats by (ray_cluster_name, host_name, node_id) count() as heartbeats
        labels:
          severity: "critical"
        annotations:
          summary: >-
            {{ define "text" }}`{{ . | reReplaceAll "[[:cntrl:]`]" " " | reReplaceAll "<([A-Za-z!@#/?])" "‹$1" | reReplaceAll "@([^ ])" "＠$1" }}`{{ end }}Node {{ with $labels.host_name }}{{ template "text" . }}{{ else }}(unknown){{ end }} has been silent for over 5 minutes, and did not stop in good order
          command: >-
            raylog-otel why --node {{ $labels.host_name | reReplaceAll "[^A-Za-z0-9_.-]" "" }}
