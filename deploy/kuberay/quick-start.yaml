# From nothing to a searchable job, on a cluster that has KubeRay: an ordinary RayJob on Ray's own
# image, and a VictoriaLogs to try it with. inject.py adds the emitter, with RAYLOG_OTEL_PROFILE=lean:
#
#   source=https://FILL-IN/raylog_otel-0.1.0-py3-none-any.whl # FILL IN: a wheel's URL, or git+https://...
#   inject/inject.py --source "$source" <quick-start.yaml \
#     --env OTEL_EXPORTER_OTLP_LOGS_ENDPOINT=http://victorialogs:9428/insert/opentelemetry/v1/logs \
#     --env OTEL_EXPORTER_OTLP_LOGS_HEADERS=VL-Stream-Fields=service.name%2Cnode_id |
#     kubectl apply -f -
#   kubectl port-forward service/victorialogs 9428
#
# Open http://localhost:9428/select/vmui and search for submission_id:="hello".

apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: hello
spec:
  jobId: hello
  entrypoint: python -c "import ray; ray.get(ray.remote(lambda:print('hello from a task')).remote())"
  shutdownAfterJobFinishes: true
  # Time to ship a backlog. By default the pods are deleted the moment the job ends.
  ttlSecondsAfterFinished: 30
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {}
      template: &pod
        spec:
          containers:
            - name: ray
              image: rayproject/ray:2.61.0-py312
              resources:
                limits: {cpu: "1", memory: 4Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template: *pod
---
# Only for a trial: it has no password, and its logs end with its pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: victorialogs
spec:
  selector:
    matchLabels: {app: victorialogs}
  template:
    metadata:
      labels: {app: victorialogs}
    spec:
      containers:
        - name: victorialogs
          image: victoriametrics/victoria-logs:v1.52.2
          args: [-storageDataPath=/opt/data]
          readinessProbe:
            httpGet: {path: /health, port: 9428}
          resources:
            requests: {cpu: 100m}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: data, mountPath: /opt/data}
      volumes:
        - {name: data, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: victorialogs
spec:
  selector: {app: victorialogs}
  ports:
    - {name: http, port: 9428}
