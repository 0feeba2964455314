"""Passes each model's per-user hold-out results from the step `train` to the step `gate`."""

from typing import Annotated

from nightshelf.evaluation.metrics import HoldoutResult
from nightshelf.schemas.metrics import Metrics
from nightshelf.schemas.stored_document import StoredDocument, store_as
from nightshelf.storage.runs import RunDirectory


class _HoldoutDetails(StoredDocument):
    """The fields of a `HoldoutResult` that the step's own result omits."""

    ndcg_by_user: Annotated[list[float], store_as("by_user")]
    relative_coverage: Annotated[float, store_as("breadth")]


def save_holdout_result(run: RunDirectory, model_name: str, result: HoldoutResult) -> None:
    """Store all fields of `result` except `metrics`, which belong to the step's result."""
    details = _HoldoutDetails(ndcg_by_user=result.ndcg_by_user, relative_coverage=result.relative_coverage)
    run.get_holdout_result_file(model_name).write_json(details.to_json())


def load_holdout_result(run: RunDirectory, model_name: str, metrics: Metrics) -> HoldoutResult:
    """Combine what `save_holdout_result` stored with the `metrics` from the step's result."""
    details = _HoldoutDetails.model_validate(run.get_holdout_result_file(model_name).read_json())
    return HoldoutResult(metrics, details.ndcg_by_user, details.relative_coverage)
