# Sends the events and container exits of Ray's pods, in all namespaces, to the gateway:
#
#   kubectl create configmap raylog-events --from-file=collector.yaml=collector-config/kubernetes-events.yaml
#   kubectl apply -f deploy/kuberay/kubernetes-events.yaml

apiVersion: apps/v1
kind: Deployment
metadata:
  name: raylog-events
spec:
  replicas: 1 # Each replica sends everything.
  selector:
    matchLabels: {app: raylog-events}
  template:
    metadata:
      labels: {app: raylog-events}
    spec:
      serviceAccountName: raylog-events
      containers:
        - name: collector
          image: otel/opentelemetry-collector-contrib:0.166.0
          args: [--config=/opt/raylog/collector.yaml]
          env:
            - {name: GATEWAY_URL, value: "http://raylog-gateway:4318"}
            - name: GATEWAY_TOKEN
              valueFrom: {secretKeyRef: {name: raylog-gateway-token, key: token}}
          livenessProbe:
            httpGet: {port: 13133}
            failureThreshold: 6
          resources:
            requests: {cpu: 50m}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 10001
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /opt/raylog}
      volumes:
        - {name: config, configMap: {name: raylog-events}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: raylog-events
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: raylog-events
rules:
  - apiGroups: [""]
    resources: [events, pods]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: raylog-events
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raylog-events}
subjects:
  - kind: ServiceAccount
    name: raylog-events
    namespace: default # FILL IN, if you apply this file to another namespace
