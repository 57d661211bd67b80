# A SkyPilot task that runs a job on a Ray cluster of its own, and ships that cluster's logs, those
# of the Ray that SkyPilot runs for itself, and the output of SkyPilot's jobs:
#
#   sky launch skypilot.yaml --secret RAY_AUTH_TOKEN="$(openssl rand -hex 32)"
#
# Never put RAY_START_HOOK in an image, and never run `ray stop`: both break SkyPilot's own Ray.

num_nodes: 2
resources:
  cpus: 4+

envs:
  EMITTER_SOURCE: https://FILL-IN/raylog_otel-0.1.0-py3-none-any.whl # FILL IN: a wheel's URL, or git+https://...
  OTEL_EXPORTER_OTLP_ENDPOINT: http://GATEWAY:4318 # FILL IN: your Collector or backend
  RAYLOG_OTEL_PROFILE: lean

secrets:
  RAY_AUTH_TOKEN: null

setup: |
  test -d ~/ray-venv || uv venv --seed --python 3.12 ~/ray-venv
  source ~/ray-venv/bin/activate
  uv pip install "ray[default]==2.61.0" "$EMITTER_SOURCE"

run: |
  set -e
  source ~/ray-venv/bin/activate

  # SkyPilot's side, as service.name=skypilot: its Ray, which reports out-of-memory kills, and each
  # job's stdout and stderr. Detached, to outlive a task that is killed. On a later task, this second
  # emitter finds the state folder taken and leaves. TPU logs go with the Ray below.
  mkdir -p ~/sky_logs
  OTEL_SERVICE_NAME=skypilot setsid --fork raylog-otel run \
    --session-dir /tmp/ray_skypilot/session_latest --state-dir ~/.raylog-otel \
    --include "$HOME/sky_logs/**/*.log" --exclude 'tpu_logs/*' \
    </dev/null >>~/raylog-otel.log 2>&1

  # Your side. The ports keep clear of SkyPilot's Ray.
  export RAY_ADDRESS=$(head -n 1 <<<"$SKYPILOT_NODE_IPS"):6379
  if [ "$SKYPILOT_NODE_RANK" = 0 ]; then
    role="--head --port=6379"
  else
    role=--address=$RAY_ADDRESS
    timeout 300 bash -c 'until ray health-check --address="$RAY_ADDRESS"; do sleep 1; done' 2>/dev/null
  fi
  if ! pgrep --list-full --exact raylet | grep --quiet =/tmp/ray/; then # Not running yet.
    RAY_START_HOOK=raylog_otel.start_hook ray start $role --dashboard-agent-listen-port=52366
    sleep 5 # When a task ends, SkyPilot kills the processes that it lately saw below it.
  fi

  if [ "$SKYPILOT_NODE_RANK" = 0 ]; then
    # A managed job's machines go when it ends.
    trap 'raylog-otel flush || true' EXIT
    ray job submit --address=http://127.0.0.1:8265 -- \
      python -c "import ray; ray.get(ray.remote(lambda:print('hello from a task')).remote())"
  fi
