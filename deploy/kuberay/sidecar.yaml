# The emitter in a container of its own, in place of the hook. When Kubernetes kills the Ray
# container for lack of memory, it takes a hook's emitter along; this one ships the last lines.
# Needs Kubernetes 1.29 or later, the gateway of gateway.yaml, and a Secret with Ray's own token:
#
#   kubectl create secret generic ray-token --from-literal=auth_token="$(openssl rand -hex 32)"
#
# rayClusterSpec also serves as a RayCluster's spec or a RayService's rayClusterConfig. For TPUs or
# autoscaling, add the TPU group's limits and node selectors, or the autoscalerOptions, of
# ray-cluster.yaml.

apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sidecar
spec:
  entrypoint: python -c "import ray; ray.get(ray.remote(lambda:print('hello from a task')).remote())"
  shutdownAfterJobFinishes: true
  # Time to ship a backlog. By default the pods are deleted the moment the job ends.
  ttlSecondsAfterFinished: 30
  rayClusterSpec:
    rayVersion: "2.61.0"
    # Named here, since KubeRay otherwise names it after the cluster, which has a random suffix.
    authOptions: {mode: token, secretName: &secret ray-token}
    headGroupSpec:
      rayStartParams: {}
      template: &pod
        spec:
          # For Ray's drain (30 s), and after it the emitter's last lines (20 s).
          terminationGracePeriodSeconds: 60
          containers:
            - name: ray
              image: &image REGISTRY/ray-with-raylog:2.61.0 # FILL IN: built from ../Dockerfile
              env:
                # On the shared volume. Do not create the folder: Ray copies one that exists at its
                # start to the output of every driver.
                - &tpu-log-dir {name: TPU_LOG_DIR, value: /tmp/ray/libtpu}
                # Otherwise libtpu holds INFO lines back, and a kill loses them.
                - {name: LIBTPU_INIT_ARGS, value: --logbuflevel=-1}
              resources:
                limits: {cpu: "2", memory: 4Gi}
              volumeMounts: &mounts
                - {name: ray-tmp, mountPath: /tmp/ray}
          initContainers:
            - name: raylog-otel
              restartPolicy: Always # A sidecar: started before Ray, and stopped after it.
              # The same image, for the same user and time zone.
              image: *image
              command: [/bin/bash, -c]
              args:
                # A pod is not ready while a sidecar is down. Hence this loop, and no probes.
                - |
                  trap 'kill $!; wait; exit 0' TERM
                  while true; do
                    raylog-otel run & wait $!
                    sleep 5 & wait $!
                  done
              env:
                - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://raylog-gateway:4318"}
                - name: GATEWAY_TOKEN # Optional, so that Ray starts without it.
                  valueFrom: {secretKeyRef: {name: raylog-gateway-token, key: token, optional: true}}
                - {name: OTEL_EXPORTER_OTLP_LOGS_HEADERS, value: Authorization=Bearer%20$(GATEWAY_TOKEN)}
                - {name: RAYLOG_OTEL_PROFILE, value: lean}
                - *tpu-log-dir
                # KubeRay and GKE give the rest to the Ray container alone.
                - {name: RAY_AUTH_MODE, value: token}
                - name: RAY_AUTH_TOKEN
                  valueFrom: {secretKeyRef: {name: *secret, key: auth_token}}
                - name: RAY_CLUSTER_NAME
                  valueFrom: {fieldRef: {fieldPath: "metadata.labels['ray.io/cluster']"}}
                - name: RAY_CLUSTER_NAMESPACE
                  valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
                - name: RAY_CLOUD_INSTANCE_ID
                  valueFrom: {fieldRef: {fieldPath: metadata.name}}
                - name: RAY_NODE_TYPE_NAME
                  valueFrom: {fieldRef: {fieldPath: "metadata.labels['ray.io/group']"}}
                # The TPU worker id comes from Ray's node labels. Ray 2.44 has none, and there a
                # multi-host TPU group needs this:
                # - name: TPU_WORKER_ID
                #   valueFrom: {fieldRef: {fieldPath: "metadata.labels['ray.io/replica-host-index']"}}
              resources:
                requests: {cpu: 50m, memory: 128Mi}
                limits: {memory: 512Mi}
              volumeMounts: *mounts
          volumes:
            - {name: ray-tmp, emptyDir: {}}
    workerGroupSpecs:
      - groupName: workers
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template: *pod # A group inherits nothing from the head: each needs all of the above.
