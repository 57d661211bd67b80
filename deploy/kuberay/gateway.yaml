# The Collector that the emitters of a namespace send to. Give it a backend's config from
# collector-config/, the variables that the config lists at its top, and a token for the emitters:
#
#   kubectl create configmap raylog-gateway \
#     --from-file=collector-config/loki/collector.yaml \
#     --from-file=collector-config/options/require-token.yaml
#   kubectl create secret generic raylog-gateway --from-literal=LOKI_URL=http://loki:3100
#   kubectl create secret generic raylog-gateway-token --from-literal=token="$(openssl rand -hex 32)"
#   kubectl apply -f deploy/kuberay/gateway.yaml
#
# It holds no data, so replicas can be added or killed at any time.

apiVersion: apps/v1
kind: Deployment
metadata:
  name: raylog-gateway
spec:
  # One is spare. The other carries 80 nodes that each write 100 lines a second.
  # docs/deployment.md has the replicas for larger clusters.
  replicas: 2
  selector:
    matchLabels: {app: raylog-gateway}
  template:
    metadata:
      labels: {app: raylog-gateway}
    spec:
      serviceAccountName: raylog-gateway
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: raylog-gateway}
      containers:
        - name: collector
          image: otel/opentelemetry-collector-contrib:0.166.0
          args:
            - --config=/opt/raylog/collector.yaml
            - --config=/opt/raylog/require-token.yaml
            - --feature-gates=confmap.enableMergeAppendOption
          env:
            - name: GATEWAY_TOKEN
              valueFrom: {secretKeyRef: {name: raylog-gateway-token, key: token}}
          envFrom:
            - secretRef: {name: raylog-gateway, optional: true}
          readinessProbe:
            httpGet: {port: 13133}
          livenessProbe:
            httpGet: {port: 13133}
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 512Mi} # Keep GATEWAY_MEMORY_MIB (400) at 80% of this.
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
        - {name: config, configMap: {name: raylog-gateway}}
---
apiVersion: v1
kind: Service
metadata:
  name: raylog-gateway
spec:
  selector: {app: raylog-gateway}
  ports:
    - {name: otlp-http, port: 4318}
    - {name: otlp-grpc, port: 4317, appProtocol: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: raylog-gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # A gateway that cannot start must not block a drain.
  selector:
    matchLabels: {app: raylog-gateway}
---
# Only this namespace's Ray pods and the Collector of kubernetes-events.yaml may connect. For pods
# elsewhere, add a namespaceSelector. For pods with hostNetwork, add the nodes' ipBlock.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: raylog-gateway
spec:
  podSelector:
    matchLabels: {app: raylog-gateway}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {ray.io/is-ray-node: "yes"}
        - podSelector:
            matchLabels: {app: raylog-events}
      ports: [{port: 4318}, {port: 4317}]
---
# It has no rights in Kubernetes. For Cloud Logging, give it the roles through Workload Identity.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: raylog-gateway
automountServiceAccountToken: false
