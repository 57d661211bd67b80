# A Ray image with raylog-otel. From the root of this repository:
#
#   docker build -f deploy/Dockerfile -t REGISTRY/ray-with-raylog:2.61.0 .
#
# The emitter has an environment of its own. Ray's gains two links, and none of its packages change.

ARG RAY_IMAGE=rayproject/ray:2.61.0-py312
FROM ${RAY_IMAGE}

USER root
RUN --mount=type=bind,target=/tmp/source \
    python -m venv /opt/raylog-otel \
    && /opt/raylog-otel/bin/pip install --no-cache-dir /tmp/source \
    && ln -s /opt/raylog-otel/lib/python3.*/site-packages/raylog_otel \
        "$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')" \
    && ln -s /opt/raylog-otel/bin/raylog-otel "$(dirname "$(command -v python)")"
# The user of Ray's images.
USER 1000

# RAY_START_HOOK is left to the deployment, since a pod with the sidecar must not have it.
ENV RAYLOG_OTEL_PYTHON=/opt/raylog-otel/bin/python
ENV RAYLOG_OTEL_PROFILE=lean
