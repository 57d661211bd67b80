# For Ray's VM launcher: `ray up ray-up.yaml`. Only the provider and the node types are particular
# to a cloud; to add the emitter to a file of your own, copy the three lists of commands.

cluster_name: logged
max_workers: 2

provider:
  type: aws
  region: us-west-2
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config: {InstanceType: m5.xlarge}
  worker:
    min_workers: 1
    max_workers: 2
    resources: {}
    node_config: {InstanceType: m5.xlarge}

setup_commands:
  - pip install "ray[default]==2.61.0" # The machines need Python 3.11 or later for this Ray.
  # Each command has a shell of its own, so the variables go in a file. It gets them only once the
  # install has succeeded: without the emitter, Ray still starts.
  - |
    source=https://FILL-IN/raylog_otel-0.1.0-py3-none-any.whl # FILL IN: a wheel's URL, or git+https://...
    endpoint=http://GATEWAY:4318 # FILL IN: your Collector or backend
    touch ~/raylog-otel.env
    if timeout 300 pip install "$source"; then
      echo "export RAY_START_HOOK=raylog_otel.start_hook OTEL_EXPORTER_OTLP_ENDPOINT=$endpoint" \
        RAYLOG_OTEL_PROFILE=lean OTEL_RESOURCE_ATTRIBUTES=ray.cluster.name=logged >~/raylog-otel.env
    else
      echo "raylog-otel: the install failed, so the logs of this node may not be shipped." >&2
    fi

head_start_ray_commands:
  - ray stop
  - >-
    source ~/raylog-otel.env; ulimit -n 65536;
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - >-
    source ~/raylog-otel.env; ulimit -n 65536;
    ray start --address=$RAY_HEAD_IP:6379
