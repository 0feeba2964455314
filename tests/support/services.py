"""Real servers on loopback, each of which runs for the duration of a `with` block."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
import pytest

from tests.support.commands import wait_until

SECRET = "a-secret-of-the-shop"
# An identity that may use only the prefix `limited` of the bucket `shop`.
LIMITED_ACCESS_KEY = "limited"
_SEAWEEDFS_PROGRAM = shutil.which("weed") or shutil.which(Path(__file__).parents[2] / ".tools/seaweedfs/bin/weed")


def find_free_ports(count):
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in servers]
    for server in servers:
        server.close()
    return ports


def is_port_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_daemon(command, log_path, **environment):
    """Run `command` in the directory of `log_path`, and kill its process group when the block ends."""
    with (
        log_path.open("a") as log,
        subprocess.Popen(
            command, stdout=log, stderr=log, cwd=log_path.parent, env=os.environ | environment, process_group=0
        ) as process,
    ):
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def run_mlflow_server(directory, *options, **environment):
    """Yield the URL of a tracking server whose database is in `directory`."""
    (port,) = find_free_ports(1)
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    command += [f"--backend-store-uri=sqlite:///{directory}/db", *options]
    with run_daemon(command, directory / "mlflow.log", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false", **environment):
        wait_until(lambda: is_port_open(port))
        yield f"http://127.0.0.1:{port}"


@contextmanager
def run_s3_server(directory):
    """Run SeaweedFS with the bucket `shop`, and yield the environment variables that connect to it."""
    if not _SEAWEEDFS_PROGRAM:
        pytest.skip("SeaweedFS is not installed")
    components = ("master", "volume", "filer", "s3")
    port_options = [f"{component}.port{suffix}" for component in components for suffix in ("", ".grpc")]
    ports = dict(zip(port_options, find_free_ports(len(port_options)), strict=True))
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "shop",
        "AWS_SECRET_ACCESS_KEY": SECRET,
    }
    _write_identities(directory / "identities.json")
    command = [
        _SEAWEEDFS_PROGRAM,
        "server",
        "-s3",
        f"-dir={directory}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3.port.iceberg=0",
        f"-s3.config={directory / 'identities.json'}",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=512",
        "-volume.minFreeSpace=0",
        *(f"-{option}={port}" for option, port in ports.items()),
    ]
    with run_daemon(command, directory / "s3.log", **environment):
        wait_until(lambda: is_port_open(ports["s3.port"]))
        create_s3_client(environment).create_bucket(Bucket="shop")
        yield environment


def _write_identities(path):
    limited_actions = [f"{action}:shop/limited*" for action in ("Read", "Write", "List")]
    identities = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": SECRET}], "actions": actions}
        for name, actions in {"shop": ["Admin"], LIMITED_ACCESS_KEY: limited_actions}.items()
    ]
    path.write_text(json.dumps({"identities": identities}))


def create_s3_client(environment):
    """Return an administrator's client for the server whose variables `run_s3_server` yielded."""
    return boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=environment["AWS_ENDPOINT_URL"],
        aws_access_key_id="shop",
        aws_secret_access_key=SECRET,
    )


def create_versioned_bucket(environment):
    """Return the URL of a new bucket with versioning enabled."""
    bucket = f"versioned-{uuid.uuid4().hex[:8]}"
    client = create_s3_client(environment)
    client.create_bucket(Bucket=bucket)
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    return f"s3://{bucket}"


def read_object_versions(environment, url):
    """Return (key, content) of every stored version under the prefix `url`. A delete marker's content is None."""
    bucket, _, prefix = str(url).removeprefix("s3://").partition("/")
    client = create_s3_client(environment)
    versions = []
    for page in client.get_paginator("list_object_versions").paginate(Bucket=bucket, Prefix=prefix):
        for entry in page.get("Versions", ()):
            reply = client.get_object(Bucket=bucket, Key=entry["Key"], VersionId=entry["VersionId"])
            versions.append((entry["Key"], reply["Body"].read()))
        versions += [(entry["Key"], None) for entry in page.get("DeleteMarkers", ())]
    return versions
