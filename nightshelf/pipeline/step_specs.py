"""The pipeline's steps: each one's function, result, dependencies and failure policy."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from pkgutil import resolve_name
from typing import Any

from nightshelf.schemas.errors import InputError
from nightshelf.schemas.manifest import PublishResult
from nightshelf.schemas.step_results import (
    CheckInputResult,
    CheckOutputResult,
    CooccurrenceResult,
    DigestResult,
    GateResult,
    IngestResult,
    InteractionsResult,
    NegativesResult,
    RefitResult,
    ScoreResult,
    ShortlistResult,
    SimilarItemsResult,
    StepResult,
    TrainResult,
)
from nightshelf.schemas.suggestions import suggest_name


class FailurePolicy(Enum):
    STOP = auto()
    CONTINUE = auto()  # store the error as the result, so that other models or the champion can take over


@dataclass(frozen=True)
class StepSpec[R: StepResult]:
    """One step.

    Attributes:
        result_type: The type that the function returns. It names the step.
        function_path: The function below `nightshelf.pipeline.steps`, as `module:name`. It takes a `RunContext`.
            It is imported when the step runs, because Spark, torch and MLflow each take seconds to import.
        dependencies: The steps that must have finished first. Running one again deletes this step's result.
        on_failure: What the run does if the function raises.
        is_per_model: Whether the function runs for each candidate model, with its name as a second argument.
    """

    result_type: type[R]
    function_path: str
    dependencies: tuple[StepSpec[Any], ...] = ()
    on_failure: FailurePolicy = FailurePolicy.STOP
    is_per_model: bool = False

    @property
    def name(self) -> str:
        return self.result_type.step_name

    def load_function(self) -> Callable[..., R]:
        function: Callable[..., R] = resolve_name(f"nightshelf.pipeline.steps.{self.function_path}")
        return function

    def depends_on(self, other: StepSpec[Any]) -> bool:
        """Return whether `other` is a direct or an indirect dependency."""
        return any(dependency is other or dependency.depends_on(other) for dependency in self.dependencies)


INGEST = StepSpec(IngestResult, "ingest:ingest_events")
CHECK_INPUT = StepSpec(CheckInputResult, "check_input:check_input", (INGEST,))
INTERACTIONS = StepSpec(InteractionsResult, "tables:build_interactions", (CHECK_INPUT,))
COOCCURRENCE = StepSpec(CooccurrenceResult, "tables:build_cooccurrence", (INTERACTIONS,))
NEGATIVES = StepSpec(NegativesResult, "tables:sample_negatives", (COOCCURRENCE,))
TRAIN = StepSpec(TrainResult, "train:train_model", (NEGATIVES,), FailurePolicy.CONTINUE, is_per_model=True)
GATE = StepSpec(GateResult, "gate:select_model", (NEGATIVES, TRAIN))
REFIT = StepSpec(RefitResult, "refit:refit_model", (GATE,), FailurePolicy.CONTINUE)
SHORTLIST = StepSpec(ShortlistResult, "shortlist:prepare_scoring", (REFIT,))
SCORE = StepSpec(ScoreResult, "score:score_users", (SHORTLIST,))
SIMILAR_ITEMS = StepSpec(SimilarItemsResult, "score:find_similar_items", (SCORE,))
DIGEST = StepSpec(DigestResult, "digest:write_summary_tables", (SIMILAR_ITEMS,))
CHECK_OUTPUT = StepSpec(CheckOutputResult, "check_output:check_output", (DIGEST,))
PUBLISH = StepSpec(PublishResult, "publish:publish_run", (CHECK_OUTPUT,))

# In the order in which `nightshelf run` calls them.
STEPS: tuple[StepSpec[Any], ...] = (
    INGEST,
    CHECK_INPUT,
    INTERACTIONS,
    COOCCURRENCE,
    NEGATIVES,
    TRAIN,
    GATE,
    REFIT,
    SHORTLIST,
    SCORE,
    SIMILAR_ITEMS,
    DIGEST,
    CHECK_OUTPUT,
    PUBLISH,
)


def get_step(name: str) -> StepSpec[Any]:
    """Return the step of this public name, or raise `InputError`."""
    steps = {step.name: step for step in STEPS}
    if name not in steps:
        raise InputError(f"There is no step {name!r}{suggest_name(name, steps)}. The steps are {', '.join(steps)}.")
    return steps[name]
