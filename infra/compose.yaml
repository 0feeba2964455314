# `sh infra/secrets.sh` generates the passwords. Then: docker compose --file infra/compose.yaml up --build
name: nightshelf

x-s3: &s3
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_ACCESS_KEY_ID: nightshelf
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?run infra/secrets.sh}

x-nightshelf: &nightshelf
  build: { context: .., dockerfile: infra/Dockerfile }
  init: true
  restart: unless-stopped
  environment: *s3

x-airflow: &airflow
  <<: *nightshelf
  environment:
    <<: *s3
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://nightshelf:${POSTGRES_PASSWORD:?}@postgres/airflow
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://airflow-api:8080/execution/
    AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?}
    AIRFLOW__CORE__PARALLELISM: "4"
    AIRFLOW__API__SECRET_KEY: ${AIRFLOW_SECRET:?}
    AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?}
    MLFLOW_TRACKING_URI: http://mlflow:5000
    NIGHTSHELF_CONFIG: /etc/nightshelf.toml
    NIGHTSHELF_GPU_POOL: gpu
    NIGHTSHELF_WEBHOOK: ${NIGHTSHELF_WEBHOOK:-}
  volumes:
    - ./nightshelf.toml:/etc/nightshelf.toml:ro
    - airflow-logs:/home/nightshelf/airflow/logs
  depends_on:
    setup: { condition: service_completed_successfully }

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: nightshelf
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
      POSTGRES_DB: airflow
    configs:
      - { source: mlflow-database, target: /docker-entrypoint-initdb.d/mlflow.sql }
    volumes: [postgres:/var/lib/postgresql]
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username nightshelf --dbname mlflow
      interval: 5s
      retries: 20

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: server -s3 -dir=/data -ip=127.0.0.1 -s3.ip.bind=0.0.0.0 -master.telemetry=false -volume.max=0
    environment: *s3
    volumes: [s3:/data]
    ports: ["127.0.0.1:8333:8333"]

  setup:
    <<: *airflow
    restart: "no" # the other services don't start if it fails once, so it waits for S3 itself
    command:
      - sh
      - -ec
      - |
        python -c "
        import boto3, botocore.config
        s3 = boto3.client('s3', config=botocore.config.Config(retries={'mode': 'standard', 'max_attempts': 15}))
        if 'nightshelf' not in [bucket['Name'] for bucket in s3.list_buckets()['Buckets']]:
            s3.create_bucket(Bucket='nightshelf')"
        airflow db migrate
        airflow pools set gpu 1 'Tasks that take a GPU'
    depends_on:
      postgres: { condition: service_healthy }
      s3: { condition: service_started }

  mlflow:
    <<: *nightshelf
    command: mlflow server --host 0.0.0.0 --port 5000 --workers 2 --allowed-hosts mlflow:5000,localhost:*,127.0.0.1:*
    environment:
      <<: *s3
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg://nightshelf:${POSTGRES_PASSWORD:?}@postgres/mlflow
      MLFLOW_DEFAULT_ARTIFACT_ROOT: s3://nightshelf/mlflow
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:${MLFLOW_PORT:-5000}:5000"] # macOS uses 5000 itself
    depends_on:
      setup: { condition: service_completed_successfully }

  airflow-api:
    <<: *airflow
    command: airflow api-server
    ports: ["127.0.0.1:${AIRFLOW_PORT:-8080}:8080"]

  airflow-scheduler:
    <<: *airflow
    command: airflow scheduler --skip-serve-logs

  airflow-dag-processor:
    <<: *airflow
    command: airflow dag-processor

  spark-master:
    <<: *nightshelf
    command: spark-class org.apache.spark.deploy.master.Master --host spark-master --webui-port 8081
    environment:
      SPARK_MASTER_OPTS: -Dspark.master.rest.enabled=false
    ports: ["127.0.0.1:8081:8081"]

  spark-worker:
    <<: *nightshelf
    command: spark-class org.apache.spark.deploy.worker.Worker --work-dir /tmp/work --cores 2 spark://spark-master:7077
    environment:
      <<: *s3
      SPARK_WORKER_OPTS: -Dspark.worker.cleanup.enabled=true
    deploy: { replicas: 2 }
    depends_on: [spark-master]

configs:
  mlflow-database:
    content: CREATE DATABASE mlflow;

volumes:
  airflow-logs:
  postgres:
  s3:
