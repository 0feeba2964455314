#!/bin/sh
# Writes random passwords for compose.yaml into .env beside it, once.
set -eu
cd "$(dirname "$0")"
[ ! -e .env ] || exit 0
umask 077
{
    for name in POSTGRES_PASSWORD S3_SECRET AIRFLOW_SECRET AIRFLOW_JWT_SECRET; do
        echo "$name=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')"
    done
    echo "AIRFLOW_FERNET_KEY=$(head -c 32 /dev/urandom | base64 | tr '+/' '-_')"
} >.env
