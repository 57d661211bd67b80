#!/bin/bash
# Runs a command on a Ray cluster that lasts for one Slurm job, and ships its logs. In an
# environment that all nodes can see:
#
#   pip install "ray[default]" SOURCE    # FILL IN: a wheel's URL, or git+https://...
#   sbatch slurm.sbatch python train.py
#
# The nodes are exclusive because `ray stop` ends all of a user's Ray processes on a machine.

#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive

set -eu

export OTEL_EXPORTER_OTLP_ENDPOINT=http://GATEWAY:4318 # FILL IN: your Collector or backend
export RAY_START_HOOK=raylog_otel.start_hook
export RAYLOG_OTEL_PROFILE=lean
export OTEL_RESOURCE_ATTRIBUTES=ray.cluster.name=slurm-$SLURM_JOB_ID
export RAY_TMPDIR=/tmp/slurm-$SLURM_JOB_ID # Logs and offsets belong on the node's own disk.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex())')
export RAY_AUTH_TOKEN

on_each_node() {
  # The batch script runs on the first node, which is the head.
  ray symmetric-run --address="$1:6379" --min-nodes="$SLURM_JOB_NUM_NODES" -- "${@:2}"
  local code=$?
  # Slurm kills what a task leaves behind, so wait for the emitter, which ends soon after its node.
  timeout 40 bash -c 'while raylog-otel flush 2>/dev/null; do sleep 1; done'
  return $code
}
export -f on_each_node

srun bash -c 'on_each_node "$@"' bash "$(hostname)" "$@"
