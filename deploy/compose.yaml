# Ray, the Collector, Loki and Grafana on one machine, and a job to look at. In this repository:
#
#   docker compose -f deploy/compose.yaml up --build
#
# Then open http://localhost:3000 and pick the job `hello`. This is for a trial: nothing has a
# password, so the ports are published on loopback only. Needs Compose 2.23.1 or later.

name: raylog-otel

x-ray: &ray
  build: {context: .., dockerfile: deploy/Dockerfile}
  environment:
    RAY_START_HOOK: raylog_otel.start_hook
    RAYLOG_OTEL_PROFILE: lean
    OTEL_EXPORTER_OTLP_ENDPOINT: http://gateway:4318
    RAY_AUTH_MODE: disabled
  shm_size: 1gb
  stop_grace_period: 60s # For Ray's drain (30 s) and the emitter's last lines (5 s).

services:
  head:
    <<: *ray
    command: ray start --head --block --dashboard-host=0.0.0.0 --num-cpus=0 --object-store-memory=500000000
    ports: ["127.0.0.1:8265:8265"]
    depends_on: [gateway] # So that it is stopped after Ray.
    healthcheck:
      test: [CMD, ray, job, list, --address=http://127.0.0.1:8265]
      interval: 20s
      start_period: 2m

  worker:
    <<: *ray
    command: ray start --address=head:6379 --block --num-cpus=2 --object-store-memory=500000000
    depends_on: &head-is-up
      head: {condition: service_healthy}

  job:
    <<: *ray
    command: >-
      ray job submit --address=http://head:8265 --submission-id=hello --
      python -c "import ray; ray.get(ray.remote(lambda:print('hello from a task')).remote())"
    depends_on: *head-is-up

  gateway:
    image: otel/opentelemetry-collector-contrib:0.166.0
    command: --config=/opt/raylog/collector.yaml
    environment:
      LOKI_URL: http://loki:3100
    volumes: ["../collector-config/loki/collector.yaml:/opt/raylog/collector.yaml:ro"]
    depends_on: [loki]

  loki:
    image: grafana/loki:3.7.8
    command: -config.file=/etc/loki/ray.yaml
    ports: ["127.0.0.1:3100:3100"]
    configs:
      - {source: loki, target: /etc/loki/ray.yaml}
    volumes:
      - ../collector-config/loki/alerts.yaml:/etc/loki/rules/fake/ray.yaml:ro
      - loki:/loki

  grafana:
    image: grafana/grafana:12.0.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor # Explore needs it.
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/ray.json
    configs:
      - {source: datasource, target: /etc/grafana/provisioning/datasources/loki.yaml}
    volumes: ["../collector-config/loki/dashboard.json:/etc/grafana/ray.json:ro"]

volumes:
  loki:

configs:
  datasource:
    content: |
      apiVersion: 1
      datasources:
        - {name: Loki, type: loki, access: proxy, url: "http://loki:3100", isDefault: true}

  loki:
    content: |
      auth_enabled: false
      server: {http_listen_port: 3100}
      common:
        instance_addr: 127.0.0.1
        path_prefix: /loki
        replication_factor: 1
        ring: {kvstore: {store: inmemory}}
        storage:
          filesystem: {chunks_directory: /loki/chunks, rules_directory: /loki/rules}
      schema_config:
        configs:
          - from: "2025-01-01"
            schema: v13
            store: tsdb
            object_store: filesystem
            index: {prefix: index_, period: 24h}
      ruler:
        enable_api: true
        storage: {type: local, local: {directory: /etc/loki/rules}}
      # Loki reads one file, so this repeats collector-config/loki/limits.yaml, which has the reasons.
      limits_config:
        allow_structured_metadata: true
        otlp_config:
          resource_attributes:
            attributes_config:
              - {action: index_label, attributes: [service.instance.id]}
        shard_streams: {time_sharding_enabled: true}
        ingestion_rate_mb: 32
        ingestion_burst_size_mb: 64
        per_stream_rate_limit: 16MB
        per_stream_rate_limit_burst: 32MB
        max_query_series: 10000
      querier: {query_ingesters_within: 0s}
