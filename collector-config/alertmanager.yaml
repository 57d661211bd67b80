# Settings for the Alertmanager that Loki's ruler or vmalert sends to: merge them into yours.
# They route by owner, and let one failure notify once.

route:
  receiver: platform
  group_by: [alertname, job_owner, failure_fingerprint]
  # Rules run each minute, so by now the alert that inhibits this one has come too.
  group_wait: 2m
  routes:
    - receiver: vision-team
      matchers: ['job_owner="vision-team"']

receivers:
  - name: platform
  - name: vision-team

inhibit_rules:
  # A failed job, and not what it failed of.
  - source_matchers: ['alertname="RayJobFailed"']
    target_matchers: ['alertname=~"RayEnvironmentFailed|RayOutOfMemoryKill|RayWorkerCrashLoop|RayGpuError"']
    equal: [job_owner, failure_cause]

  # The other way round for a TPU, whose alert is the critical one.
  - source_matchers: ['alertname="RayTpuError"']
    target_matchers: ['alertname="RayJobFailed"']
    equal: [job_owner, failure_cause]

  # Of a lost node, the alert that says most.
  - source_matchers: ['alertname="RayContainerOOMKilled"']
    target_matchers: ['alertname=~"RayNodeDead|RayRayletDied|RayHeartbeatMissing"']
    equal: [ray_cluster_name, host_name]
  - source_matchers: ['alertname="RayNodeDead"']
    target_matchers: ['alertname=~"RayRayletDied|RayHeartbeatMissing"']
    equal: [ray_cluster_name, host_name]

  # Add this if the people who hear of a dead node also hear of every job. It holds back the jobs
  # that any dead node has ended.
  # - source_matchers: ['alertname=~"RayContainerOOMKilled|RayNodeDead"']
  #   target_matchers: ['alertname="RayJobFailed"', 'failure_cause="node_dead"']
