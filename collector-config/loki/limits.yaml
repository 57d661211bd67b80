# Settings for Loki 3.4 or later: merge them into its config, or under `loki:` in its Helm values.

querier:
  # By default, ingesters are asked only about the last 3 hours. An older line that has just been
  # shipped, as after an outage, is then hidden until its chunk is flushed.
  query_ingesters_within: 0s

limits_config:
  # The job's, submission's and worker's ids are structured metadata: searchable, but not indexed.
  # It needs a schema of v13 on tsdb.
  allow_structured_metadata: true

  otlp_config:
    resource_attributes:
      attributes_config:
        # One stream for each node, also where this is no longer among Loki's default labels.
        - action: index_label
          attributes: [service.instance.id]

  # Without this, Loki refuses a line that is over an hour behind its stream, as after an outage.
  shard_streams:
    time_sharding_enabled: true

  # The alert rules return at most 200 series. But where the ruler evaluates remotely, this limit
  # also applies to the steps of a query.
  max_query_series: 10000

  # Metadata counts towards the rate, and a line's tags are often longer than the line.
  ingestion_rate_mb: 32
  ingestion_burst_size_mb: 64
  per_stream_rate_limit: 16MB
  per_stream_rate_limit_burst: 32MB
