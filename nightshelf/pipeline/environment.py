"""Reads and sets the environment variables of a run. `--help` imports this, so it must import no library."""

import os
from urllib.parse import unquote, urlsplit


def disable_telemetry() -> None:
    """Turn off the usage telemetry of the libraries, and MLflow's progress bars."""
    os.environ.update(
        GX_ANALYTICS_ENABLED="false",
        MLFLOW_DISABLE_TELEMETRY="true",
        DO_NOT_TRACK="1",
        SCARF_ANALYTICS="false",
        MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR="false",
    )


def get_tracking_uri() -> str | None:
    """Return `MLFLOW_TRACKING_URI` without credentials, or None if it is not set.

    MLflow includes the URI in its error messages, so the credentials are moved to its dedicated variables.
    """
    uri = urlsplit(os.environ.get("MLFLOW_TRACKING_URI", ""))
    if uri.scheme in ("http", "https") and uri.username:
        os.environ.update(
            MLFLOW_TRACKING_URI=uri._replace(netloc=uri.netloc.rpartition("@")[2]).geturl(),
            MLFLOW_TRACKING_USERNAME=unquote(uri.username),
            MLFLOW_TRACKING_PASSWORD=unquote(uri.password or ""),
        )
    return os.environ.get("MLFLOW_TRACKING_URI") or None
