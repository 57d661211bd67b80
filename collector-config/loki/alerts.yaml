# Generated from collector-config/alerts.py by `make alerts`.
#
# A label that a rule sets to "" is left off the alert. The annotations can still show it, and a
# new value of it makes no new alert.
#
# Rules for Loki's ruler: put this file in <rules directory>/<tenant>/. With auth_enabled: false,
# the tenant is `fake`.
#
# Loki fails a query whose result has over 500 series, so each rule keeps at most 200.
#
# Records from files are in streams whose service_instance_id is a node's id. Rules on the
# emitter's own records leave those streams out, so that a long window costs little.

groups:
  - name: ray
    interval: 1m
    rules:
      # An owner's failures with one fingerprint make one alert, which names the latest. That
      # holds across clusters, since each RayJob has a cluster of its own.
      - alert: RayJobFailed
        expr: |
          topk(200,
            topk by (job_owner, failure_fingerprint, failure_cause, failure_kind) (1,
              max_over_time(
                {service_name="ray"} | event_name="ray.job_failed"
                | label_format at=`{{ __timestamp__ | unixEpochMillis }}` | unwrap at [10m]
              ) by (job_owner, failure_fingerprint, failure_cause, failure_kind, submission_id, job_id, job_name, ray_session, failure_summary)
            )
          )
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
          topk(200,
            topk by (ray_cluster_name, submission_id, job_id, job_name, job_owner) (1,
              max_over_time(
                {service_name="ray"} | event_name="ray.job_still_waiting"
                | label_format at=`{{ __timestamp__ | unixEpochMillis }}` | unwrap at [3m]
              ) by (ray_cluster_name, submission_id, job_id, job_name, job_owner, ray_session, resources, reason)
            )
          )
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
          topk(200,
            topk by (ray_cluster_name, submission_id, job_id, job_name, job_owner) (1,
              max_over_time(
                {service_name="ray"} | event_name="ray.runtime_env_failed"
                | label_format at=`{{ __timestamp__ | unixEpochMillis }}` | unwrap at [10m]
              ) by (ray_cluster_name, submission_id, job_id, job_name, job_owner, ray_session, host_name, reason)
            )
          )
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
          topk(200,
            topk by (ray_cluster_name, node_id, submission_id, job_id, job_name, job_owner) (1,
              max_over_time(
                {service_name="ray"} | event_name="ray.oom_kill"
                | label_format at=`{{ __timestamp__ | unixEpochMillis }}` | unwrap at [10m]
              ) by (ray_cluster_name, node_id, submission_id, job_id, job_name, job_owner, ray_session, host_name, task_name)
            )
          )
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
          topk(200,
            sum by (ray_cluster_name, k8s_pod_name) (count_over_time(
              {service_name="ray", service_instance_id!~"[0-9a-f]{56}"} | event_name="k8s.container_exit" | reason="OOMKilled" [35m]
            )) > 0
          )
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
          topk(200,
            topk by (ray_cluster_name, submission_id, job_id, job_name, job_owner) (1,
              max_over_time(
                {service_name="ray"} | event_name="ray.worker_crash"
                | label_format at=`{{ __timestamp__ | unixEpochMillis }}` | unwrap at [10m]
              ) by (ray_cluster_name, submission_id, job_id, job_name, job_owner, ray_session, reason)
            )
            and on (ray_cluster_name, submission_id, job_id, job_name, job_owner)
            sum by (ray_cluster_name, submission_id, job_id, job_name, job_owner) (count_over_time(
              {service_name="ray"} | event_name="ray.worker_crash" [10m]
            )) >= 3
          )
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
          topk(200,
            topk by (ray_cluster_name, dead_node_id) (1,
              max_over_time(
                {service_name="ray"} | event_name="ray.node_dead"
                | label_format at=`{{ __timestamp__ | unixEpochMillis }}` | unwrap at [30m]
              ) by (ray_cluster_name, dead_node_id, dead_node_host)
            )
          )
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
          topk(200,
            sum by (ray_cluster_name, host_name, node_id) (count_over_time(
              {service_name="ray", service_instance_id!~"[0-9a-f]{56}"} | event_name="ray.node_stopped" | reason="its raylet was killed or crashed" [10m]
            )) > 0
          )
        labels:
          severity: "critical"
        annotations:
          summary: >-
            {{ define "text" }}`{{ . | reReplaceAll "[[:cntrl:]`]" " " | reReplaceAll "<([A-Za-z!@#/?])" "‹$1" | reReplaceAll "@([^ ])" "＠$1" }}`{{ end }}The raylet on {{ with $labels.host_name }}{{ template "text" . }}{{ else }}(unknown){{ end }} was killed or crashed
          command: >-
            raylog-otel why --node {{ $labels.host_name | reReplaceAll "[^A-Za-z0-9_.-]" "" }}

      - alert: RayNodeStartFailed
        expr: |
          topk(200,
            topk by (ray_cluster_name, host_name) (1,
              max_over_time(
                {service_name="ray", service_instance_id!~"[0-9a-f]{56}"} | event_name="ray.node_start_failed"
                | label_format at=`{{ __timestamp__ | unixEpochMillis }}` | unwrap at [10m]
              ) by (ray_cluster_name, host_name, reason)
            )
          )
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
          topk(200,
            sum by (ray_cluster_name, host_name) (count_over_time(
              {service_name="ray", service_instance_id!~"[0-9a-f]{56}"} | event_name="ray.node_starting" [1h] offset 5m
            ))
            unless
            sum by (ray_cluster_name, host_name) (count_over_time(
              {service_name="ray", service_instance_id!~"[0-9a-f]{56}"} | event_name=~"ray.node_started|ray.node_start_failed" [65m]
            )) >= sum by (ray_cluster_name, host_name) (count_over_time(
              {service_name="ray", service_instance_id!~"[0-9a-f]{56}"} | event_name="ray.node_starting" [1h] offset 5m
            ))
          )
        labels:
          severity: "warning"
        annotations:
          summary: >-
            {{ define "text" }}`{{ . | reReplaceAll "[[:cntrl:]`]" " " | reReplaceAll "<([A-Za-z!@#/?])" "‹$1" | reReplaceAll "@([^ ])" "＠$1" }}`{{ end }}Ray is still starting on {{ with $labels.host_name }}{{ template "text" . }}{{ else }}(unknown){{ end }} after 5 minutes
          command: >-
            raylog-otel why --node {{ $labels.host_name | reReplaceAll "[^A-Za-z0-9_.-]" "" }}

      - alert: RayTpuError
        expr: |
          topk(200,
            topk by (ray_cluster_name, tpu_slice, tpu_worker_id, node_id, job_owner) (1,
              max_over_time(
                {service_name="ray"} | event_name="ray.tpu_error"
                | label_format at=`{{ __timestamp__ | unixEpochMillis }}` | unwrap at [10m]
              ) by (ray_cluster_name, tpu_slice, tpu_worker_id, node_id, job_owner, submission_id, job_id, job_name, ray_session, host_name, reason)
            )
          )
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
          topk(200,
            topk by (ray_cluster_name, node_id, submission_id, job_id, job_name, job_owner) (1,
              max_over_time(
                {service_name="ray"} | event_name="ray.gpu_error"
                | label_format at=`{{ __timestamp__ | unixEpochMillis }}` | unwrap at [10m]
              ) by (ray_cluster_name, node_id, submission_id, job_id, job_name, job_owner, ray_session, host_name, reason)
            )
          )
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
          topk(200,
            topk by (ray_cluster_name, host_name) (1,
              max_over_time(
                {service_name="ray", service_instance_id!~"[0-9a-f]{56}"} | event_name="raylog_otel.data_lost"
                | label_format at=`{{ __timestamp__ | unixEpochMillis }}` | unwrap at [10m]
              ) by (ray_cluster_name, host_name, reason)
            )
          )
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
          topk(200,
            sum by (ray_cluster_name, host_name, node_id) (count_over_time(
              {service_name="ray", service_instance_id!~"[0-9a-f]{56}"} | event_name="raylog_otel.heartbeat" | node_id!="" [30m]
            ))
            unless
            sum by (ray_cluster_name, host_name, node_id) (count_over_time(
              {service_name="ray", service_instance_id!~"[0-9a-f]{56}"} | event_name="raylog_otel.heartbeat" [5m]
            ))
            unless
            sum by (ray_cluster_name, host_name, node_id) (count_over_time(
              {service_name="ray", service_instance_id!~"[0-9a-f]{56}"} | event_name=~"ray.node_stopped|ray.node_start_failed" [1d]
            ))
          )
        labels:
          severity: "critical"
        annotations:
          summary: >-
            {{ define "text" }}`{{ . | reReplaceAll "[[:cntrl:]`]" " " | reReplaceAll "<([A-Za-z!@#/?])" "‹$1" | reReplaceAll "@([^ ])" "＠$1" }}`{{ end }}Node {{ with $labels.host_name }}{{ template "text" . }}{{ else }}(unknown){{ end }} has been silent for over 5 minutes, and did not stop in good order
          command: >-
            raylog-otel why --node {{ $labels.host_name | reReplaceAll "[^A-Za-z0-9_.-]" "" }}
