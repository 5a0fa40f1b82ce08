# Beam's Python worker and the launcher of a Flex Template, in one image. From the top of the checkout:
#   docker build --platform linux/amd64 --file deploy/Dockerfile --tag tu-drift:0.3.0 .
FROM apache/beam_python3.11_sdk:2.78.0 AS beam
FROM gcr.io/dataflow-templates-base/python311-template-launcher-base:latest AS launcher
FROM python:3.11-slim

COPY --from=beam /opt/apache/beam /opt/apache/beam
COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher

ENV PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
WORKDIR /opt/tu-drift
COPY LICENSE README.md constraints.txt pyproject.toml ./
COPY tu_transforms tu_transforms
COPY pipelines pipelines
RUN python -m pip install --constraint constraints.txt uv
RUN uv pip install --python "$(command -v python)" --constraint constraints.txt '.[aws,gcp,kafka,onnx]'
COPY deploy/dataflow templates

# Numba compiles for the processor that it finds, so the cache is filled on the worker, where any user can write.
ENV NUMBA_CACHE_DIR=/tmp/numba
# Every core scores a batch of its own, so more threads would only fight.
ENV OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1
# All is installed, so a worker need not make a virtual environment each time it starts.
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
WORKDIR /

# A Flex Template's image names its one script: `monitor` or `reference`. Either image serves as any job's worker.
ARG TEMPLATE=monitor
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/tu-drift/templates/${TEMPLATE}.py
ENTRYPOINT ["/opt/apache/beam/boot"]
