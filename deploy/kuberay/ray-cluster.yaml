# An autoscaling RayCluster with CPU, GPU and TPU workers, wired by hand to the gateway of
# gateway.yaml. Delete the groups that you do not need. For a cluster that you have, use inject/.

apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: logged
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    # Its log says why a job waits. Without this, KubeRay gives it a /tmp/ray that no emitter sees.
    volumeMounts: &mounts
      - {name: ray-tmp, mountPath: /tmp/ray}
  headGroupSpec:
    rayStartParams: {}
    template:
      spec: &pod
        # For the flush below, Ray's drain (30 s) and the emitter's last lines (5 s).
        terminationGracePeriodSeconds: 60
        containers:
          - &ray
            name: ray
            image: REGISTRY/ray-with-raylog:2.61.0 # FILL IN: built from ../Dockerfile
            env:
              - {name: RAY_START_HOOK, value: raylog_otel.start_hook}
              - {name: RAYLOG_OTEL_PROFILE, value: lean}
              - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://raylog-gateway:4318"}
              - name: GATEWAY_TOKEN # Optional, so that Ray starts without it.
                valueFrom: {secretKeyRef: {name: raylog-gateway-token, key: token, optional: true}}
              - {name: OTEL_EXPORTER_OTLP_LOGS_HEADERS, value: Authorization=Bearer%20$(GATEWAY_TOKEN)}
              # Only TPUs need these two. The first puts libtpu's files on the volume. Do not create
              # the folder: Ray copies one that exists at its start to the output of every driver.
              - {name: TPU_LOG_DIR, value: /tmp/ray/libtpu}
              # Otherwise libtpu holds INFO lines back, and a kill loses them.
              - {name: LIBTPU_INIT_ARGS, value: --logbuflevel=-1}
            lifecycle:
              preStop:
                exec:
                  command: [raylog-otel, flush, --timeout=15]
            resources:
              limits: {cpu: "2", memory: 4Gi}
            volumeMounts: *mounts
        volumes:
          # A restarted container finds here what the one before it had not sent.
          - {name: ray-tmp, emptyDir: {}}
  # A group inherits nothing from the head, so each repeats the pod.
  workerGroupSpecs:
    - groupName: cpu
      replicas: 1
      minReplicas: 1
      maxReplicas: 10
      rayStartParams: {}
      template:
        spec: *pod

    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          <<: *pod
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - <<: *ray
              # FILL IN: built with --build-arg RAY_IMAGE=rayproject/ray:2.61.0-py312-gpu
              image: REGISTRY/ray-with-raylog:2.61.0-gpu
              resources:
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}

    # A v6e slice on GKE. Each host's records, libtpu's among them, carry its tpu_worker_id and
    # tpu.slice, from the variables that GKE's webhook for KubeRay sets.
    - groupName: tpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 1
      numOfHosts: 4 # 16 chips, 4 to a host
      rayStartParams: {}
      template:
        spec:
          <<: *pod
          nodeSelector:
            cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
            cloud.google.com/gke-tpu-topology: 4x4
          containers:
            - <<: *ray
              resources:
                limits: {cpu: "24", memory: 200Gi, google.com/tpu: "4"}
