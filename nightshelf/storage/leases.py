"""A lock on S3: an object that its holder rewrites periodically, and that expires if its ETag stops changing."""

import threading
import time
import uuid
from contextlib import suppress

from nightshelf.schemas.errors import NightshelfError
from nightshelf.storage import s3

_HEARTBEAT_INTERVAL_SECONDS = 2
_LEASE_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 0.2
_RELEASED_PREFIX = b"free "


class LeaseLostError(NightshelfError):
    """Another process acquired a lease that this one held."""


class Lease:
    """A reentrant lock on the object at `url`. Each process measures expiry on its own clock."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._acquisition_count = 0
        self._etag: str | None = None  # None once the lease is released or lost
        self._holder_id = b""  # begins the object's content, from one acquisition to its release
        self._renewed_at = 0.0
        self._write_lock = threading.Lock()
        self._stop_heartbeat = threading.Event()

    @property
    def is_held(self) -> bool:
        """True from `acquire` to `release`, also if the lease was lost meanwhile."""
        return self._acquisition_count > 0

    def acquire(self, blocking: bool = True) -> None:
        """Wait until the lease is released or has expired, and acquire it.

        Raises:
            TimeoutError: If `blocking` is False and another holder renews the lease.
        """
        observed_etag = None
        observed_at = time.monotonic()
        while not self.is_held:
            content, etag = s3.read_object(self._url)
            is_free = not etag or content.startswith(_RELEASED_PREFIX)
            is_expired = etag == observed_etag and time.monotonic() - observed_at > _LEASE_TIMEOUT_SECONDS
            if is_free or is_expired:
                if self._try_acquire(etag):
                    break
            elif etag != observed_etag:
                if observed_etag and not blocking:
                    raise TimeoutError
                observed_etag = etag
                observed_at = time.monotonic()
            time.sleep(_POLL_INTERVAL_SECONDS)
        self._acquisition_count += 1

    def release(self) -> None:
        self._acquisition_count -= 1
        if not self.is_held:
            self._stop_heartbeat.set()
            with suppress(OSError, NightshelfError):  # the lease then expires
                self._rewrite_lease(is_release=True)

    def renew(self) -> None:
        """Restart the lease's timeout.

        Raises:
            LeaseLostError: If another process has acquired the lease.
        """
        self._rewrite_lease(is_release=False)

    def renew_if_stale(self) -> None:
        """Call `renew`, unless the last renewal is too recent for the lease to have expired."""
        if not self._etag or time.monotonic() - self._renewed_at > _LEASE_TIMEOUT_SECONDS / 3:
            self.renew()

    def _try_acquire(self, expected_etag: str | None) -> bool:
        """Return False if another process wrote the object first."""
        self._etag = None
        self._holder_id = uuid.uuid4().hex.encode()
        self._etag = self._write_object(expected_etag)
        if not self._etag:
            return False
        self._stop_heartbeat = threading.Event()
        threading.Thread(target=self._run_heartbeat, args=[self._stop_heartbeat], daemon=True).start()
        return True

    def _rewrite_lease(self, is_release: bool) -> None:
        with self._write_lock:
            while self._etag:
                new_etag = self._write_object(self._etag, _RELEASED_PREFIX if is_release else b"")
                if new_etag:
                    self._etag = None if is_release else new_etag
                    return
                # The server may have applied an earlier renewal whose request timed out.
                content, etag = s3.read_object(self._url, short_timeout=True)
                self._etag = etag if content.startswith(self._holder_id) else None
        raise LeaseLostError(
            f"This command did not renew the lease {self._url} for {_LEASE_TIMEOUT_SECONDS} s, and another process "
            "acquired it. Rerun the command."
        )

    def _write_object(self, expected_etag: str | None, prefix: bytes = b"") -> str | None:
        """Return the new ETag, or None if the object's ETag was not `expected_etag`."""
        started_at = time.monotonic()
        content = prefix + self._holder_id + uuid.uuid4().hex.encode()  # new content gives a new ETag
        # A renewal that hangs must be retried before the lease expires. An acquisition can wait.
        new_etag = s3.write_conditionally(self._url, content, expected_etag, short_timeout=bool(self._etag))
        if new_etag:
            self._renewed_at = started_at
        return new_etag

    def _run_heartbeat(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(_HEARTBEAT_INTERVAL_SECONDS):
            with suppress(OSError, NightshelfError):
                self.renew()


_leases: dict[tuple[str, str], Lease] = {}


def get_lease(root_url: str, name: str) -> Lease:
    """Return this process's lease on the object `name` below `root_url`. It guards all that is below `root_url`."""
    return _leases.setdefault((root_url, name), Lease(f"{root_url}/{name}"))


def find_held_leases(url: str) -> list[Lease]:
    """Return the leases of this process that guard `url`."""
    return [
        lease
        for (root_url, _), lease in _leases.copy().items()
        if lease.is_held and f"{url}/".startswith(f"{root_url}/")
    ]
