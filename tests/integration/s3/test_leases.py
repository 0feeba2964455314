"""Leases under conflicts, lost replies, hung requests and takeovers."""

import datetime as dt
import threading
import time
import uuid

import pytest

from nightshelf.schemas.errors import NightshelfError
from nightshelf.storage import leases, pointers
from nightshelf.storage.workspace import Workspace
from tests.support.s3_proxy import Reply, Request
from tests.support.services import create_s3_client

DATE = dt.date(2011, 6, 1)


@pytest.fixture
def workspace(s3, monkeypatch):
    monkeypatch.setattr(leases, "_HEARTBEAT_INTERVAL_SECONDS", 3600)  # only the test renews the lease
    return Workspace.open(f"s3://shop/leases-{uuid.uuid4().hex}")


def inject_once(proxy, fault):
    """Let `fault` handle the next PUT."""

    def handle_request(request):
        if request.method != "PUT":
            return request.forward()
        proxy.handle_request = Request.forward
        return fault(request)

    proxy.handle_request = handle_request


def take_over_lock(s3, workspace):
    create_s3_client(s3).put_object(
        Bucket="shop", Key=f"{workspace.root.name}/.locks/{DATE}.run", Body=b"another holder"
    )


@pytest.fixture
def held_lease(s3, monkeypatch):
    monkeypatch.setattr(leases, "_HEARTBEAT_INTERVAL_SECONDS", 0.1)
    lease = leases.Lease(f"s3://shop/lease-{uuid.uuid4().hex}")
    lease.acquire()
    yield lease
    lease.release()


def test_lease_is_refused_while_its_holder_renews_it(held_lease):
    with pytest.raises(TimeoutError):
        leases.Lease(held_lease._url).acquire(blocking=False)


def test_lease_is_lost_to_another_holder_after_the_timeout(held_lease, monkeypatch):
    monkeypatch.setattr(leases, "_LEASE_TIMEOUT_SECONDS", 1)
    held_lease._stop_heartbeat.set()
    other_lease = leases.Lease(held_lease._url)
    other_lease.acquire()
    with pytest.raises(leases.LeaseLostError):
        held_lease.renew()
    other_lease.release()


def test_lease_survives_a_409(workspace, s3_proxy):
    with workspace.lock():
        inject_once(s3_proxy, lambda request: Reply.from_error(409, "ConditionalRequestConflict"))
        workspace.renew_leases()


def test_lease_survives_a_renewal_that_was_applied_but_reported_as_failed(workspace, s3_proxy):
    def apply_and_fail(request):
        request.forward()
        return Reply.from_error(400, "InvalidRequest")

    with workspace.lock():
        inject_once(s3_proxy, apply_and_fail)
        with pytest.raises(OSError, match="InvalidRequest"):
            workspace.renew_leases()
        workspace.renew_leases()


def test_lease_retries_a_hung_renewal_before_it_expires(workspace, s3_proxy):
    renewed = threading.Event()

    def delay_reply(request):
        renewed.wait(leases._LEASE_TIMEOUT_SECONDS)
        return Reply.from_error(503, "SlowDown")

    with workspace.lock():
        inject_once(s3_proxy, delay_reply)
        started_at = time.monotonic()
        workspace.renew_leases()
        renewed.set()
        assert time.monotonic() - started_at < leases._LEASE_TIMEOUT_SECONDS / 2


def test_set_date_pointer_publishes_nothing_after_the_lock_is_lost(s3, workspace):
    with workspace.lock_run(DATE), workspace.lock():
        take_over_lock(s3, workspace)
        with pytest.raises(NightshelfError):
            pointers.set_date_pointer(workspace, DATE, workspace.root / "release")
    assert not workspace.get_date_pointer(DATE).exists()


@pytest.mark.parametrize(
    "change", [lambda file: file.delete(), lambda file: file.write_bytes(b"changed")], ids=["delete", "write"]
)
def test_location_changes_nothing_after_a_stall_that_lost_the_lock(s3, workspace, monkeypatch, change):
    file = workspace.root / "runs/table"
    file.write_bytes(b"content")
    monkeypatch.setattr(leases, "_LEASE_TIMEOUT_SECONDS", 0)
    with workspace.lock_run(DATE):
        take_over_lock(s3, workspace)
        with pytest.raises(NightshelfError):
            change(file)
    assert file.read_bytes() == b"content"


def test_location_sends_no_renewal_while_the_lock_is_fresh(workspace, s3_proxy):
    with workspace.lock_run(DATE):
        s3_proxy.requests.clear()
        (workspace.root / "runs/table").write_bytes(b"content")
        assert len(s3_proxy.requests) == 1


def test_renew_leases_passes_on_a_local_workspace(tmp_path):
    workspace = Workspace.open(tmp_path)
    with workspace.lock_run(DATE):
        workspace.renew_leases()
