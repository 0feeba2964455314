# One image for Airflow, MLflow and Spark, so that the driver and the executors have the same Python and libraries.
FROM python:3.14-slim-trixie

RUN apt-get update \
    && apt-get install --yes --no-install-recommends default-jre-headless procps \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 nightshelf \
    && pip install --no-cache-dir uv

# "cpu" leaves out several GB of CUDA.
ARG TORCH_BACKEND=cpu
COPY . /src
RUN UV_TORCH_BACKEND=$TORCH_BACKEND uv pip install --system --no-cache --compile-bytecode \
        --constraints /src/constraints.txt '/src[airflow,postgres]' \
    && install -D /src/dags/nightly.py /opt/dags/nightly.py \
    && rm -rf /src

ENV AIRFLOW_HOME=/home/nightshelf/airflow \
    AIRFLOW__CORE__DAGS_FOLDER=/opt/dags \
    AIRFLOW__CORE__LOAD_EXAMPLES=false \
    MLFLOW_DISABLE_TELEMETRY=true \
    DO_NOT_TRACK=1 \
    SCARF_ANALYTICS=false
USER nightshelf
WORKDIR /home/nightshelf
# A volume takes the owner of the directory that it is mounted on.
RUN mkdir --parents "$AIRFLOW_HOME/logs"
CMD ["nightshelf", "--help"]
