"""The result of each pipeline step, as it is stored in a run's `steps/` directory."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from nightshelf.schemas.log_summary import TimeScales
from nightshelf.schemas.metrics import Metrics
from nightshelf.schemas.stored_document import StoredDocument, store_as

type SplitMethod = Literal["last_days", "last_basket", "hash"]
type ConfigValues = dict[str, Any]  # a model config as `dump_model_config` returns it


class StepResult(StoredDocument):
    """The fields that every step may set. The runner sets `seconds` and `error`."""

    step_name: ClassVar[str]

    seconds: float = 0
    skipped: bool = False
    status_text: Annotated[str | None, store_as("remark")] = None  # shown after the step's time
    warnings: tuple[str, ...] = ()
    checks_passed: int = 0
    error: str | None = None  # only of a step that may fail without stopping the run


class StoredTripleSampling(StoredDocument):
    """How the table `y_uij` is sampled for each interaction."""

    partner_count: Annotated[int, store_as("partners")]
    negative_count: Annotated[int, store_as("negatives")]
    partner_draw: Literal["uniform", "pair_counts"]


class SamplingPlan(StoredDocument):
    """The sampled tables that a run's models read, under the settings that have the hash `settings_hash`."""

    settings_hash: str
    triples: StoredTripleSampling | None
    negative_count: int  # for each interaction
    reads_event_history: bool = True


class IngestResult(StepResult):
    step_name = "ingest"

    settings: dict[str, Any]  # the settings that the files were read with
    flags: tuple[str, ...]  # the setting keys that came from flags
    row_count: Annotated[int | None, store_as("rows")] = None
    messages: Annotated[tuple[str, ...], store_as("notes")] = ()  # for the operator
    sampling_plan: SamplingPlan | None = None


class CheckInputResult(StepResult):
    step_name = "check_input"


class TableStepResult(StepResult):
    row_counts: Annotated[dict[str, int], store_as("rows")] = Field(default_factory=dict)  # by table name


class InteractionsResult(TableStepResult):
    step_name = "interactions"

    split: dict[str, SplitMethod]  # for `holdout` and `validation`; empty if nothing was held out
    repeats: bool
    time_scales: TimeScales | None = None
    user_counts: Annotated[tuple[int, ...], store_as("users")]  # indexed by cutoff
    item_counts: Annotated[tuple[int, ...], store_as("items")]  # indexed by cutoff


class CooccurrenceResult(TableStepResult):
    step_name = "cooccurrence"

    triples: StoredTripleSampling | None
    draw_count: Annotated[int, store_as("draws")]


class NegativesResult(TableStepResult):
    step_name = "negatives"

    negative_count: Annotated[int, store_as("negatives")]  # for each interaction
    draw_count: Annotated[int, store_as("draws")]


class TrainResult(StepResult):
    """The result of one model. If it failed, only `error` and `seconds` are set."""

    step_name = "train"

    metrics: Metrics | None = None  # on the hold-out
    top_n: int | None = None
    config_values: Annotated[ConfigValues | None, store_as("recipe")] = None  # after tuning
    mlflow_run_id: str | None = None
    curves: dict[str, list[float]] = Field(default_factory=dict)  # the validation metric of each epoch, by stage
    limitation: Annotated[str | None, store_as("note")] = None  # from the spec's `describe_limitation`


class GateResult(StepResult):
    step_name = "gate"

    winner: str | None = None  # None if the champion scores without a refit
    reason: str | None = None
    failure: Annotated[str | None, store_as("failed")] = None  # why there is no winner, if training failed
    popularity: Metrics | None = None  # the popularity baseline's, if models were compared
    top_n: int | None = None


class RefitResult(StepResult):
    step_name = "refit"

    version: str | None = None  # the registered version, unless the step was skipped or failed


class CandidateRecall(StoredDocument):
    """The size of the candidate set, and its recall of the exact lists of `user_count` sampled users."""

    size: int
    recall: float
    user_count: Annotated[int, store_as("users")]


class ShortlistResult(StepResult):
    step_name = "shortlist"

    model_name: Annotated[str, store_as("model")]
    config_values: Annotated[ConfigValues, store_as("recipe")]
    version: str
    is_pinned: Annotated[bool, store_as("pinned")]
    bundle_name: Annotated[str, store_as("pack")]
    top_n: int
    constraint_limits: dict[str, int]  # by setting
    blocked: tuple[str, ...]
    unknown_blocked: tuple[str, ...]  # the blocked items that the log lacks
    user_count: Annotated[int, store_as("users")]
    item_count: Annotated[int, store_as("items")]
    candidates: Annotated[CandidateRecall | None, store_as("shortlist")]  # None if no count was measured

    @model_validator(mode="before")
    @classmethod
    def _convert_category_cap(cls, values: dict[str, Any]) -> dict[str, Any]:
        """0.1.0 stored its only constraint as `cap`."""
        if "cap" not in values:
            return values
        return values | {"constraint_limits": {"category_cap": values["cap"]} if values["cap"] else {}}


class ScoreResult(StepResult):
    step_name = "score"

    release: str
    row_count: Annotated[int, store_as("rows")]


class SimilarItemsResult(StepResult):
    step_name = "similar_items"

    row_count: Annotated[int | None, store_as("rows")] = None


class ListedItem(StoredDocument):
    item_id: str
    title: str | None
    list_count: Annotated[int, store_as("lists")]


class DigestResult(StepResult):
    step_name = "digest"

    most_listed: tuple[ListedItem, ...]


class ListCounts(StoredDocument):
    """Counts over a release's table `top_n`."""

    user_count: Annotated[int, store_as("users")]
    row_count: Annotated[int, store_as("rows")]
    fallback_row_count: Annotated[int, store_as("fallback_rows")]
    cold_start_row_count: Annotated[int, store_as("rows_without_history")]  # of users with no events
    eligible_item_count: Annotated[int, store_as("eligible_items")]  # of those that have events
    # The distinct items on the model's rows. None in a release of 0.1.0, whose models needed no evidence.
    listed_item_count: Annotated[int | None, store_as("listed_items")] = None
    turnover: float | None  # the fraction of rows that were not on their user's previous list


class CheckOutputResult(StepResult, ListCounts):
    step_name = "check_output"


class RunFailure(StoredDocument):
    """The error that stopped a run."""

    step: str
    error: str
