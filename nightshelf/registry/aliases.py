"""Reads the champion alias without importing torch and, for a workspace's local store, without importing MLflow."""

from collections.abc import Iterator
from contextlib import contextmanager

from nightshelf.registry import local_store
from nightshelf.storage.workspace import Workspace

CHAMPION = "champion"
NOT_FOUND_ERROR_CODE = "RESOURCE_DOES_NOT_EXIST"


def read_champion(workspace: Workspace, name: str, server: str | None) -> str | None:
    """Return the version that has the champion alias, or None. Unlike `Registry`, this creates nothing.

    Args:
        workspace: The workspace whose local store is read if `server` is None.
        name: The name of the registered model.
        server: The URI of a tracking server or database.
    """
    if not server:
        return local_store.read_alias(workspace, name, CHAMPION)
    from mlflow import MlflowClient, MlflowException

    with translate_mlflow_errors():
        try:
            version = MlflowClient(server, server).get_registered_model(name).aliases.get(CHAMPION)
        except MlflowException as error:
            if error.error_code != NOT_FOUND_ERROR_CODE:
                raise
            return None
    return None if version is None else str(version)


@contextmanager
def translate_mlflow_errors() -> Iterator[None]:
    """Raise an `MlflowException` from the block as `OSError`, like any other I/O failure."""
    from mlflow import MlflowException

    try:
        yield
    except MlflowException as error:
        raise OSError(f"MLflow failed: {error}") from None
