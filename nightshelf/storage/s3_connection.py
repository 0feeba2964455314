"""The boto3 clients, and a pyarrow filesystem with the same credentials, endpoint, CA bundle and proxy."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any
from urllib.parse import unquote, urlsplit

import boto3
import botocore.session
from boto3.exceptions import Boto3Error
from botocore import UNSIGNED
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.utils import get_environ_proxies
from pyarrow import fs

from nightshelf.schemas.errors import InputError

# With backoff, four attempts end within the 30 s after which a lease expires. botocore's default is 60 s for one.
_SHORT_TIMEOUT = Config(connect_timeout=3, read_timeout=5, retries={"mode": "standard", "total_max_attempts": 4})

_session_lock = threading.Lock()  # clients are thread-safe, but creating one is not


def parse_url(url: str) -> dict[str, str]:
    """Return boto3's arguments `Bucket` and `Key`."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


@contextmanager
def open_client(url: str, short_timeout: bool = False) -> Iterator[Any]:
    """Yield a boto3 client, and raise its errors as OSError or InputError that name `url`."""
    try:
        yield _create_client(os.getpid(), short_timeout)
    except NoCredentialsError:
        raise InputError(f"There are no AWS credentials for {url}. Set them as for boto3 or the AWS CLI.") from None
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise OSError(f"S3 failed on {url}: {error}") from None


def get_filesystem(url: str) -> fs.S3FileSystem:
    """Return the cached filesystem for the bucket of `url`. It is recreated when the credentials are renewed."""
    return _create_filesystem(parse_url(url)["Bucket"], get_credentials(url))


def get_credentials(url: str) -> Any:
    """Return the current `access_key`, `secret_key` and `token`."""
    with open_client(url):  # renewing credentials can fail
        credentials = _create_session(os.getpid()).get_credentials()
        if not credentials:
            raise NoCredentialsError
        return credentials.get_frozen_credentials()


def get_connection_options(bucket: str) -> dict[str, Any]:
    """Return `build_filesystem_options` for this process's session and the bucket's own region."""
    region = _find_region(bucket)
    with _session_lock:
        return build_filesystem_options(_create_session(os.getpid()), bucket, region)


def build_filesystem_options(session: Any, bucket: str, region: str) -> dict[str, Any]:
    """Return the arguments of S3FileSystem that connect to `bucket` as the botocore `session` does.

    It sends no request.
    """
    client = session.create_client("s3", region, config=Config(signature_version=UNSIGNED))
    bucket_url = _resolve_bucket_url(client, bucket)
    is_path_style = bucket_url.endswith(f"/{bucket}")
    endpoint = bucket_url.removesuffix(f"/{bucket}") if is_path_style else bucket_url.replace(f"//{bucket}.", "//")
    options: dict[str, Any] = {"region": region}
    if endpoint not in ("https://s3.amazonaws.com", f"https://s3.{region}.amazonaws.com"):  # pyarrow's default
        options["endpoint_override"] = endpoint
        options["force_virtual_addressing"] = not is_path_style
    if ca_bundle := session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE"):
        options["tls_ca_file_path"] = ca_bundle
    if proxy_url := get_environ_proxies(client.meta.endpoint_url).get(urlsplit(endpoint).scheme):
        options["proxy_options"] = _parse_proxy_url(proxy_url)
    return options


def _resolve_bucket_url(client: Any, bucket: str) -> str:
    """Return the bucket's URL after all endpoint rules: FIPS, dual-stack, PrivateLink and addressing style.

    Only a request shows it, so one is intercepted, as botocore's Stubber does. `client` can't be used afterwards.
    """

    def reply_with_url(params: dict[str, Any], **_: Any) -> tuple[Any, dict[str, str]]:
        return AWSResponse(params["url"], 200, {}, None), {"Url": params["url"]}

    client.meta.events.register("before-call.s3.HeadObject", reply_with_url)
    return str(client.head_object(Bucket=bucket, Key="key")["Url"]).removesuffix("/key")


def _parse_proxy_url(proxy_url: str) -> dict[str, Any]:
    """Return the `proxy_options` of S3FileSystem. As in botocore, the scheme and the port are optional."""
    proxy = urlsplit(proxy_url if "//" in proxy_url else f"//{proxy_url}", scheme="http")
    return {
        "scheme": proxy.scheme,
        "host": proxy.hostname,
        "port": proxy.port or (443 if proxy.scheme == "https" else 80),
        "username": unquote(proxy.username or ""),
        "password": unquote(proxy.password or ""),
    }


@cache
def _create_session(process_id: int) -> Any:
    session = botocore.session.get_session()
    boto3.Session(botocore_session=session)  # it adds `upload_file` to the session's clients
    return session


@cache
def _create_client(process_id: int, short_timeout: bool) -> Any:
    """Create one client per `process_id`, because a forked worker can't share its parent's connections."""
    try:
        with _session_lock:
            return _create_session(process_id).create_client("s3", config=_SHORT_TIMEOUT if short_timeout else None)
    except (BotoCoreError, ValueError) as error:
        raise InputError(
            f"The AWS configuration is invalid: {str(error).rstrip('.')}. "
            "Check AWS_PROFILE, the other AWS_ variables and the AWS config file."
        ) from None


@cache
def _find_region(bucket: str) -> str:
    with open_client(f"s3://{bucket}") as client:
        try:
            reply = client.head_bucket(Bucket=bucket)
        except ClientError as error:
            reply = error.response
            if reply["Error"]["Code"] == "404":
                raise InputError(f"There is no S3 bucket {bucket!r}.") from None
            # A role that is limited to a prefix gets 403, with the region in the same header.
            if reply["Error"]["Code"] != "403":
                raise
        return str(reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region") or client.meta.region_name)


@lru_cache(maxsize=8)
def _create_filesystem(bucket: str, credentials: Any) -> fs.S3FileSystem:
    return fs.S3FileSystem(
        access_key=credentials.access_key,
        secret_key=credentials.secret_key,
        session_token=credentials.token,
        **get_connection_options(bucket),
    )
