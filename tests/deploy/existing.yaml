# A cluster as someone may have it before raylog-otel, with each thing that inject.py must keep.

apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: existing
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    idleTimeoutSeconds: 600
  headGroupSpec:
    rayStartParams: {}
    template:
      metadata:
        annotations: {team: vision}
      spec:
        containers:
          - name: head
            image: example.com/ray:2.61.0
            env:
              - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://traces:4317"}
              - {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: grpc}
              - {name: OTEL_SERVICE_NAME, value: trainer}
            resources: &resources
              limits: {cpu: "2", memory: 4Gi}
            volumeMounts:
              - {name: log-volume, mountPath: /tmp/ray}
          - name: proxy
            image: example.com/proxy
        volumes:
          - {name: log-volume, emptyDir: {}}
  workerGroupSpecs:
    - &group
      groupName: bare
      replicas: 1
      minReplicas: 1
      maxReplicas: 1
      rayStartParams: {}
      template: &bare
        spec:
          containers:
            - {name: worker, image: "example.com/ray:2.61.0", resources: *resources}
    - {<<: *group, groupName: same-anchor, template: *bare}
    - <<: *group
      groupName: prefix
      template:
        spec:
          terminationGracePeriodSeconds: 20
          initContainers:
            - {name: data, image: example.com/fetch, command: ["true"]}
          containers:
            - name: gpu-worker
              image: example.com/ray:2.61.0-gpu
              command: [export, PYTHONPATH=/of/the/command]
              envFrom:
                - secretRef: {name: keys}
              resources:
                limits: {cpu: "2", memory: 4Gi, nvidia.com/gpu: "1"}
    - <<: *group
      groupName: own-command
      template:
        metadata:
          annotations: {ray.io/overwrite-container-cmd: "true"}
        spec:
          terminationGracePeriodSeconds: 600
          containers:
            - name: ray
              image: example.com/ray:2.61.0
              command: [/bin/bash, -c, --]
              args: ["ulimit -n 65536; $KUBERAY_GEN_RAY_START_CMD"]
              env:
                - {name: RAY_START_HOOK, value: site_hook.start}
                - {name: RAYLOG_OTEL_PROFILE, value: full}
              lifecycle:
                preStop:
                  exec: {command: [ray, stop]}
              resources: *resources
