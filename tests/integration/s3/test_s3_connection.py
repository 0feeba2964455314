"""pyarrow reads with the connection settings that boto3 writes with."""

import base64
import subprocess

import botocore.session
import pytest

from nightshelf.schemas.errors import InputError
from nightshelf.storage import s3_connection
from nightshelf.storage.location import Location
from tests.support.s3_proxy import Reply, run_s3_proxy
from tests.support.services import LIMITED_ACCESS_KEY

PRIVATE_LINK = "https://bucket.vpce-1a2b3c4d-5e6f.s3.us-east-2.vpce.amazonaws.com"


def test_location_works_for_a_role_limited_to_its_prefix(reconnect):
    reconnect(AWS_ACCESS_KEY_ID=LIMITED_ACCESS_KEY)
    root = Location.from_path("s3://shop/limited")
    for name in ("kept", "deleted", "directory/deleted"):
        (root / name).write_bytes(b"content")

    (root / "deleted").delete()
    (root / "directory").delete()

    assert [file.read_bytes() for file in root.list_files()] == [b"content"]


def test_location_names_the_iam_actions_outside_the_roles_prefix(reconnect):
    reconnect(AWS_ACCESS_KEY_ID=LIMITED_ACCESS_KEY)
    with pytest.raises(InputError, match="s3:GetObject"):
        Location.from_path("s3://shop/other/log.csv").exists()


def test_filesystem_takes_the_region_from_a_403_reply(s3_proxy):
    s3_proxy.handle_request = lambda request: Reply(403, {"x-amz-bucket-region": "eu-north-1"})
    assert Location.from_path("s3://shop/log.csv").filesystem.region == "eu-north-1"


def test_filesystem_trusts_the_ca_bundle(s3, reconnect, tmp_path):
    file = Location.from_path("s3://shop/tls/file")
    file.write_bytes(b"content")
    certificate = tmp_path / "certificate.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=127.0.0.1"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "-"]
    certificate.write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)

    with run_s3_proxy(s3["AWS_ENDPOINT_URL"], certificate) as proxy:
        reconnect(AWS_ENDPOINT_URL=proxy.url, AWS_CA_BUNDLE=certificate)
        assert file.read_bytes() == b"content"


@pytest.mark.parametrize(("no_proxy", "is_proxied"), [("other.invalid", True), ("127.0.0.1", False)])
def test_filesystem_uses_the_proxy_unless_no_proxy_names_the_host(s3, reconnect, no_proxy, is_proxied):
    file = Location.from_path("s3://shop/proxied/file")
    file.write_bytes(b"content")

    with run_s3_proxy(s3["AWS_ENDPOINT_URL"]) as proxy:
        reconnect(http_proxy=proxy.url.replace("//", "//user:p%40ss@"), no_proxy=no_proxy)
        assert file.read_bytes() == b"content"

    authorization_headers = [
        request.headers["Proxy-Authorization"] for request in proxy.requests if request.method == "GET"
    ]
    assert authorization_headers == ([f"Basic {base64.b64encode(b'user:p@ss').decode()}"] if is_proxied else [])


@pytest.mark.parametrize(
    ("profile", "endpoint", "is_virtual_hosted"),
    [
        ("", None, None),
        ("use_fips_endpoint = true", "https://s3-fips.us-east-2.amazonaws.com", True),
        ("use_dualstack_endpoint = true", "https://s3.dualstack.us-east-2.amazonaws.com", True),
        (f"endpoint_url = {PRIVATE_LINK}", PRIVATE_LINK, False),
        ("endpoint_url = https://store.invalid\ns3 =\n  addressing_style = virtual", "https://store.invalid", True),
    ],
)
def test_build_filesystem_options_gives_the_endpoint_of_boto3(
    s3_proxy, tmp_path, monkeypatch, profile, endpoint, is_virtual_hosted
):
    (tmp_path / "config").write_text(f"[default]\n{profile}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("https_proxy", s3_proxy.url)  # it refuses CONNECT, so no request can leave this machine
    monkeypatch.setenv("no_proxy", "")

    options = s3_connection.build_filesystem_options(botocore.session.get_session(), "bucket", "us-east-2")

    assert options.get("endpoint_override") == endpoint
    assert options.get("force_virtual_addressing") == is_virtual_hosted


@pytest.mark.parametrize("variable", ["AWS_PROFILE", "AWS_ENDPOINT_URL"])
def test_location_raises_input_error_for_an_invalid_aws_variable(reconnect, variable):
    reconnect(**{variable: "misspelled"})
    with pytest.raises(InputError, match="misspelled"):
        Location.from_path("s3://shop/log.csv").exists()
