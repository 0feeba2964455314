"""The schema of `nightshelf.toml`.

Each field declares its description and its scopes. The reference table in `docs/settings.md`, the file that
`nightshelf init` writes, and the pipeline's invalidation rules are all derived from those declarations.
"""

import copy
import datetime as dt
from collections.abc import Sequence
from dataclasses import asdict
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator
from pydantic.fields import FieldInfo

from nightshelf.models.model_registry import (
    dump_model_config,
    get_model_spec,
    get_model_traits,
    list_model_names,
    parse_model_config,
)
from nightshelf.models.spec import BLEND_NAME, DEFAULT_PRESET
from nightshelf.schemas.conventions import DateOrder
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.model_configs import ModelConfig, TrainingConfig
from nightshelf.schemas.setting_types import (
    ColumnReference,
    DeploymentName,
    Encoding,
    EventType,
    EventTypeWeights,
    Id,
    PathSetting,
    Separator,
    TimeFormat,
)
from nightshelf.schemas.suggestions import suggest_name

# The roles of a log's columns, each with the column name that is used if none is configured.
DEFAULT_COLUMNS: dict[str, tuple[str, ...]] = {
    "user": ("user_id",),
    "item": ("item_id",),
    "time": ("timestamp",),
    "weight": ("weight",),
    "type": ("event_type",),
    "title": (),
}
_ONE_WORD_SPARK_KEYS = ("archives", "authenticate", "files", "jars", "plugins", "speculation")

type CheckName = Literal[
    "log_size",
    "volume",
    "unreadable",
    "freshness",
    "user_overlap",
    "id_spelling",
    "eligible",
    "fallback",
    "turnover",
    "collapse",
]


class SettingScope(StrEnum):
    """What a change of a top-level setting invalidates, or where the setting applies.

    Attributes:
        COMPARISON: A change invalidates the last model comparison, so the next run compares the models again.
        RESUME_SAFE: A change leaves the finished steps of an interrupted run valid. Any other change restarts it.
        INGEST: The ingest step records the value, so that `republish` knows how the inputs were read.
        ITEM_FILTER: A change explains fewer eligible items, so the checks `eligible` and `turnover` pass.
        LIST_SHAPE: A change explains a large change in the lists, so the check `turnover` passes.
        BENCHMARK: The setting also applies to a benchmark on a public dataset.
        USER_INPUT: The setting describes the user's own files, and is reset for a log that nightshelf generates.
        PATH: The value is a path or an S3 URL. In a settings file, a relative path is relative to that file.
    """

    COMPARISON = auto()
    RESUME_SAFE = auto()
    INGEST = auto()
    ITEM_FILTER = auto()
    LIST_SHAPE = auto()
    BENCHMARK = auto()
    USER_INPUT = auto()
    PATH = auto()


class SettingMetadata(BaseModel, frozen=True):
    """The declaration of a setting, apart from its type and default. See `declare_setting`."""

    description: str
    scopes: tuple[SettingScope, ...]
    example: Any
    docs_link: str | None
    default_label: str | None


def declare_setting(
    description: str,
    *,
    scopes: Sequence[SettingScope] = (),
    example: object = None,
    docs_link: str | None = None,
    default_label: str | None = None,
    **field_options: Any,
) -> Any:
    """Return the pydantic field of a setting. After changing one, run `make docs`.

    Args:
        description: One or two sentences, for the docs and for the comment in the file that `init` writes.
        scopes: What a change invalidates, and where the setting applies. Only top-level settings have scopes.
        example: A typical value. If it is given, `init` writes the setting, as a comment unless it is set.
        docs_link: The page that explains the setting, relative to `docs/`.
        default_label: What the docs show as the default, if the value itself would not explain it.
        **field_options: Arguments of `pydantic.Field`, such as `default` and bounds.
    """
    metadata = SettingMetadata(
        description=description,
        scopes=tuple(scopes),
        example=example,
        docs_link=docs_link,
        default_label=default_label,
    )
    return Field(description=description, json_schema_extra=metadata.model_dump(mode="json"), **field_options)


def get_setting_metadata(field: FieldInfo) -> SettingMetadata:
    """Return the metadata of a field that `declare_setting` created."""
    return SettingMetadata.model_validate(field.json_schema_extra)


def list_setting_fields(section: type[SettingsSection]) -> dict[str, FieldInfo]:
    """Return the fields of `section` that a user can set, by key, in order of declaration."""
    return {key: field for key, field in section.model_fields.items() if not field.exclude}


def list_setting_keys(scope: SettingScope) -> tuple[str, ...]:
    """Return the top-level keys that declare `scope`, in order of declaration."""
    fields = list_setting_fields(Settings)
    return tuple(key for key, field in fields.items() if scope in get_setting_metadata(field).scopes)


def flatten_keys(tables: dict[str, Any]) -> dict[str, Any]:
    """Flatten nested `tables` to one dict with dotted keys, such as `training.epochs`."""
    flattened: dict[str, Any] = {}
    for key, value in tables.items():
        if isinstance(value, dict):
            flattened |= {f"{key}.{nested_key}": nested for nested_key, nested in flatten_keys(value).items()}
        else:
            flattened[key] = value
    return flattened


def make_absolute(path: str) -> str:
    """Return a local `path` as an absolute path with `~` expanded, and a URL unchanged."""
    return path if "://" in path else str(Path(path).expanduser().absolute())


def _validate_model_name(name: str) -> str:
    names = list_model_names()
    if name not in names:
        raise ValueError(f"no model is named {name!r}{suggest_name(name, names)}; there are {', '.join(names)}")
    return name


type ModelName = Annotated[str, AfterValidator(_validate_model_name)]


class SettingsSection(BaseModel):
    """The base of the file's tables: immutable, and without unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError("it doesn't take true or false")
        return value


class UserColumns(SettingsSection):
    """The table `[users_columns]`."""

    user: ColumnReference = declare_setting("The user table's id column.", default=None, default_label="detected")


class CatalogueColumns(SettingsSection):
    """The table `[catalogue_columns]`."""

    item: ColumnReference = declare_setting("The catalogue's id column.", default=None, default_label="detected")
    title: ColumnReference = declare_setting(
        "The catalogue's title column.", default=None, default_label="detected"
    )
    category: ColumnReference = declare_setting(
        "The catalogue's category column.", default=None, default_label="detected"
    )
    available: ColumnReference = declare_setting(
        "The catalogue's availability or stock column.", default=None, default_label="detected"
    )


class TableSettings(SettingsSection):
    """The table `[tables]`."""

    holdout_days: Annotated[int, Field(ge=1, le=365)] | Literal["auto"] = declare_setting(
        "The length of the hold-out period, of the validation period before it, and of the ranker's windows.",
        default="auto",
        docs_link="input.md#time-scales",
    )
    trend_half_life_days: Annotated[float, Field(gt=0)] | Literal["auto"] = declare_setting(
        "The half-life of an item's trend.", default="auto", docs_link="input.md#time-scales"
    )
    draws: int = declare_setting(
        "The number of independent samples of negatives and triples, which epochs cycle through.",
        default=3,
        ge=1,
        le=100,
    )
    pair_history_cap: int = declare_setting(
        "The number of each user's most recent items that count towards `pair_counts`.", default=30, ge=2
    )


class GateSettings(SettingsSection):
    """The table `[gate]`."""

    least_users: int = declare_setting(
        "The minimum number of hold-out users on which a challenger must be evaluated.", default=100, ge=2
    )
    least_coverage: float = declare_setting(
        "The minimum fraction of the catalogue that a model's lists must cover.", default=0.02, ge=0, le=1
    )
    approval: bool = declare_setting("Whether a better challenger waits for `promote --model`.", default=False)


class CheckSettings(SettingsSection):
    """The table `[checks]`."""

    least_log_share: float = declare_setting(
        "`log_size`: the minimum event count, as a fraction of the previous run's.", default=0.8, ge=0, le=1
    )
    least_day_share: float = declare_setting(
        "`volume`: the minimum event count of the last day, as a fraction of its weekday's median.",
        default=0.25,
        ge=0,
        le=1,
    )
    most_new_unreadable: float = declare_setting(
        "`unreadable`: the maximum increase in the fraction of unreadable rows.", default=0.01, ge=0, le=1
    )
    least_eligible_share: float = declare_setting(
        "`eligible`: the minimum number of eligible items, as a fraction of the previous run's.",
        default=0.5,
        ge=0,
        le=1,
    )
    most_new_fallback: float = declare_setting(
        "`fallback`: the maximum increase in the fraction of rows from the fallback.", default=0.2, ge=0, le=1
    )
    most_turnover: float = declare_setting(
        "`turnover`: the maximum fraction of items that are new to their user's list.", default=0.9, ge=0, le=1
    )
    min_user_overlap: float = declare_setting(
        "`user_overlap`: the minimum fraction of users who match the previous run's.", default=0.5, ge=0, le=1
    )
    max_event_age_days: int | None = declare_setting(
        "`freshness`: the maximum age of the latest event, where 1 is yesterday.",
        default=None,
        default_label="from the log's gaps",
        ge=1,
    )
    max_pin_age_days: int = declare_setting(
        "`pin_age`: the age of a pinned or `--no-train` version above which the run warns.", default=14, ge=1
    )


class SparkSettings(SettingsSection):
    """The table `[spark]`. Any other key is a Spark property, with or without the prefix `spark.`."""

    model_config = ConfigDict(extra="allow")

    master: str = declare_setting(
        "The Spark master URL. Other keys under `[spark]` are passed to Spark.",
        default="local[*]",
        docs_link="deployment.md#spark-clusters",
    )
    memory: str = declare_setting(
        "The driver's heap size.", default="2g", pattern=r"^([1-9]\d*g|([5-9]\d\d|[1-9]\d{3,})m)$"
    )

    @model_validator(mode="before")
    @classmethod
    def _flatten_properties(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        values = {key.removeprefix("spark."): value for key, value in flatten_keys(table).items()}
        for key, value in values.items():
            if "." not in key and key not in (*cls.model_fields, *_ONE_WORD_SPARK_KEYS):
                raise ValueError(f"Spark has no setting {key}{suggest_name(key, cls.model_fields)}")
            if not isinstance(value, str | int | float):
                raise ValueError(f"{key} takes text, a number, true or false")
        return values

    @property
    def in_process(self) -> bool:
        """Whether Spark runs in local mode, with no separate executors."""
        return self.master.partition("[")[0] == "local"

    def get_spark_options(self) -> dict[str, str]:
        """Return the Spark properties other than `master` and `memory`, by their full names."""
        values = (self.model_extra or {}).items()
        return {f"spark.{key}": value if isinstance(value, str) else str(value).lower() for key, value in values}


def _declare_log_column(role: str, content: str) -> Any:
    (default_name,) = DEFAULT_COLUMNS[role]
    return declare_setting(
        f"The log's column of {content}.",
        default=None,
        default_label=f'`"{default_name}"`',
        scopes=[SettingScope.COMPARISON, SettingScope.USER_INPUT],
        example=default_name,
        docs_link="input.md#columns",
    )


def _declare_event_types(description: str, default_label: str, example: str) -> Any:
    return declare_setting(
        description,
        default=None,
        default_label=default_label,
        scopes=[SettingScope.COMPARISON, SettingScope.INGEST, SettingScope.LIST_SHAPE, SettingScope.USER_INPUT],
        example=[example],
        docs_link="input.md#event-types",
    )


class Settings(SettingsSection):
    """The top level of `nightshelf.toml`. A flag in `cli/options.py` that has a field's name overrides it."""

    name: DeploymentName = declare_setting(
        "The name of the MLflow model and experiment, and of the DAG, so that deployments can share servers.",
        default="nightshelf",
        scopes=[SettingScope.COMPARISON, SettingScope.BENCHMARK],
    )
    workspace: PathSetting = declare_setting(
        "The directory or S3 prefix of the tables, models and published lists.",
        default="workspace",
        scopes=[SettingScope.PATH, SettingScope.RESUME_SAFE, SettingScope.BENCHMARK],
        example="workspace",
        docs_link="deployment.md#s3",
    )
    events: PathSetting | None = declare_setting(
        "The event log: a file, directory or glob, local or on S3.",
        default=None,
        scopes=[SettingScope.PATH, SettingScope.INGEST],
        example="events.csv",
        docs_link="input.md",
    )

    user_column: ColumnReference = _declare_log_column(
        "user", "user ids: a name, or a number if there is no header"
    )
    item_column: ColumnReference = _declare_log_column("item", "item ids")
    time_column: ColumnReference = _declare_log_column("time", "event times, if it has one")
    weight_column: ColumnReference = _declare_log_column("weight", "weights, such as quantities, if it has one")
    type_column: ColumnReference = _declare_log_column("type", "event types, if it has one")
    title_column: ColumnReference = declare_setting(
        "The log's column of item titles, if it has one.",
        default=None,
        scopes=[SettingScope.USER_INPUT],
        example="title",
        docs_link="input.md#columns",
    )
    weights: Literal["filter", "ignore", "strength"] = declare_setting(
        '`"filter"` drops weights of zero or less, `"strength"` also weights the events, and `"ignore"` keeps all.',
        default="filter",
        scopes=[SettingScope.COMPARISON, SettingScope.INGEST, SettingScope.USER_INPUT],
        example="filter",
        docs_link="input.md#weights-and-event-types",
    )
    event_types: EventTypeWeights = declare_setting(
        "The event types to keep, and the weight of each.",
        default={},
        default_label="all",
        scopes=[SettingScope.COMPARISON, SettingScope.INGEST, SettingScope.USER_INPUT],
        example={"view": 1, "purchase": 5},
        docs_link="input.md#weights-and-event-types",
    )
    consumed_types: tuple[EventType, ...] | None = _declare_event_types(
        "The event types that make an item seen, and so exclude it. The others are only evidence.",
        default_label="purchases, or else all",
        example="purchase",
    )
    target_types: tuple[EventType, ...] | None = _declare_event_types(
        "The event types that the lists should predict.", default_label="`consumed_types`", example="purchase"
    )
    return_types: tuple[EventType, ...] | None = _declare_event_types(
        "The event types that cancel the purchase before them as evidence.",
        default_label="refunds and returns",
        example="refund",
    )
    encoding: Encoding | None = declare_setting(
        "The encoding of text files.",
        default=None,
        default_label="detected",
        scopes=[SettingScope.INGEST, SettingScope.USER_INPUT],
        example="cp1252",
        docs_link="files.md#encodings",
    )
    separator: Separator | None = declare_setting(
        "The column separator of text files.",
        default=None,
        default_label="detected",
        scopes=[SettingScope.INGEST, SettingScope.USER_INPUT],
        example=";",
        docs_link="files.md#separators",
    )
    # If this is None, a frequent placeholder such as NULL stops the run.
    missing_ids: tuple[Id, ...] | None = declare_setting(
        "The ids that represent a missing value, whose rows are dropped. `[]` reads every value as an id.",
        default=None,
        scopes=[SettingScope.COMPARISON, SettingScope.INGEST],
        example=["NULL"],
        docs_link="input.md#ids",
    )
    time_format: TimeFormat | None = declare_setting(
        "The strptime format of the event times.",
        default=None,
        default_label="detected",
        scopes=[SettingScope.COMPARISON, SettingScope.INGEST, SettingScope.USER_INPUT],
        example="%Y-%m-%d %H:%M",
        docs_link="input.md#timestamps",
    )
    date_order: DateOrder | None = declare_setting(
        'How to parse 03/04/2011 if the log is ambiguous: `"day_first"` or `"month_first"`.',
        default=None,
        default_label="detected",
        scopes=[SettingScope.COMPARISON],
        example="day_first",
        docs_link="input.md#timestamps",
    )
    time_zone: ZoneInfo = declare_setting(
        "The time zone of the run's midnight cutoff, of the schedule, and of times that have no zone.",
        default=ZoneInfo("UTC"),
        scopes=[SettingScope.BENCHMARK],
        example="Europe/London",
    )

    catalogue: PathSetting | None = declare_setting(
        "The item catalogue (`item_id`, `title`, `category`, `available`). Only its available items are listed.",
        default=None,
        scopes=[SettingScope.PATH, SettingScope.INGEST, SettingScope.USER_INPUT],
        example="catalogue.csv",
        docs_link="rules.md#item-catalogue-and-user-table",
    )
    catalogue_columns: CatalogueColumns = declare_setting(
        "The catalogue's columns, by name or number.",
        default=CatalogueColumns(),
        scopes=[SettingScope.INGEST],
        docs_link="rules.md#item-catalogue-and-user-table",
    )
    users: PathSetting | None = declare_setting(
        "The user table (`user_id`). Its users who have no events get the trending items.",
        default=None,
        scopes=[SettingScope.PATH, SettingScope.INGEST, SettingScope.USER_INPUT],
        example="users.csv",
        docs_link="rules.md#item-catalogue-and-user-table",
    )
    users_columns: UserColumns = declare_setting(
        "The user table's columns, by name or number.",
        default=UserColumns(),
        scopes=[SettingScope.INGEST],
        docs_link="rules.md#item-catalogue-and-user-table",
    )
    blocked: tuple[Id, ...] = declare_setting(
        "The items that are never listed, such as postage.", default=(), example=["POST"], docs_link="rules.md"
    )
    block_fees: bool = declare_setting(
        "Whether each run adds the fees and adjustments that it detects to `blocked`.",
        default=False,
        default_label="`false`; `true` with no settings file",
        scopes=[SettingScope.USER_INPUT],
        docs_link="rules.md#fees-and-adjustments",
    )
    recent_days: int | None = declare_setting(
        "Only items that have an event within this many days are listed.",
        default=None,
        scopes=[SettingScope.ITEM_FILTER],
        ge=1,
        le=36_500,
        example=90,
        docs_link="rules.md",
    )
    category_cap: int | None = declare_setting(
        "The maximum number of items of one category on a list. It needs `catalogue`.",
        default=None,
        ge=1,
        le=1000,
        scopes=[SettingScope.LIST_SHAPE, SettingScope.USER_INPUT],
        example=3,
        docs_link="rules.md",
    )
    repeats: bool = declare_setting(
        "Whether a list may contain items from the user's history.",
        default=False,
        scopes=[SettingScope.COMPARISON, SettingScope.LIST_SHAPE, SettingScope.BENCHMARK],
        example=False,
        docs_link="rules.md#repeat-purchases",
    )

    models: tuple[ModelName, ...] = declare_setting(
        "The candidate models.",
        default_factory=lambda: tuple(list_model_names()),
        default_label="all",
        min_length=1,
        scopes=[SettingScope.COMPARISON, SettingScope.BENCHMARK],
        example=["ease", "comet"],
        docs_link="models.md",
    )
    top_n: int = declare_setting(
        "The length of each list, up to 1,000.",
        default=10,
        ge=1,
        le=1000,
        scopes=[SettingScope.BENCHMARK],
        example=10,
    )
    train: bool = declare_setting(
        "With `false` (`--no-train`), the champion scores the new events without training.",
        default=True,
        scopes=[SettingScope.BENCHMARK],
    )
    compare_every_days: Annotated[int, Field(ge=1)] | Literal["never"] = declare_setting(
        'The interval between model comparisons, or `"never"`.',
        default=7,
        docs_link="scheduling.md#model-comparison-and-incremental-training",
    )
    seed: int = declare_setting(
        "The random seed of the split, the sampling and the training.",
        default=0,
        ge=0,
        lt=1 << 32,
        scopes=[SettingScope.COMPARISON, SettingScope.BENCHMARK],
    )
    schedule: str = declare_setting(
        "The DAG's cron expression.", default="0 2 * * *", scopes=[SettingScope.RESUME_SAFE]
    )
    closed_dates: tuple[dt.date, ...] = declare_setting(
        "The days on which the shop is closed, such as `[2011-12-25]`.",
        default=(),
        scopes=[SettingScope.RESUME_SAFE],
    )
    accept: tuple[CheckName, ...] = declare_setting(
        "The anomaly checks that only warn.",
        default=(),
        scopes=[SettingScope.RESUME_SAFE],
        docs_link="operations.md#anomaly-checks",
    )
    keep_nights: int = declare_setting(
        "The number of run dates that `prune` retains.",
        default=30,
        ge=1,
        scopes=[SettingScope.RESUME_SAFE],
        docs_link="operations.md#retention",
    )

    gate: GateSettings = declare_setting(
        "The requirements for a challenger.",
        default=GateSettings(),
        scopes=[SettingScope.BENCHMARK],
        docs_link="operations.md#model-selection",
    )
    checks: CheckSettings = declare_setting(
        "The thresholds of the anomaly checks.",
        default=CheckSettings(),
        scopes=[SettingScope.RESUME_SAFE],
        docs_link="operations.md#anomaly-checks",
    )
    tables: TableSettings = declare_setting(
        "The parameters of the training tables.",
        default=TableSettings(),
        scopes=[SettingScope.COMPARISON, SettingScope.BENCHMARK],
    )
    spark: SparkSettings = declare_setting(
        "The Spark session's properties.",
        default=SparkSettings(),
        scopes=[SettingScope.RESUME_SAFE, SettingScope.BENCHMARK],
    )
    recipes: dict[ModelName, dict[str, Any]] = declare_setting(
        "Each model's hyperparameters, as overrides of a preset.",
        default={},
        default_label="the presets",
        scopes=[SettingScope.COMPARISON, SettingScope.BENCHMARK],
        docs_link="#model-configuration",
    )

    # The keys whose values came from flags, and not from the file.
    overridden_keys: tuple[str, ...] = Field(default=(), exclude=True)
    # Whether nightshelf wrote `events` itself, with ids that are already normalized.
    generated_log: bool = Field(default=False, exclude=True)

    @model_validator(mode="after")
    def _validate_columns(self) -> Self:
        log_roles = ["user", "item", "type"] if self.event_types else ["user", "item"]
        _validate_column_numbering(self.get_configured_columns(), log_roles)
        catalogue_roles = ["item", "category"] if self.category_cap else ["item"]
        _validate_column_numbering(self.catalogue_columns.model_dump(exclude_none=True), catalogue_roles)
        return self

    @model_validator(mode="after")
    def _validate_dependencies(self) -> Self:
        if self.category_cap and not self.catalogue:
            raise ValueError("category_cap needs a catalogue, which gives the categories")
        if self.event_types and not any(self.event_types.values()):
            raise ValueError("event_types leaves no event: give a type a weight above zero")
        if self.target_types == ():
            raise ValueError("target_types needs at least one type")
        if both := set(self.return_types or ()) & {*(self.consumed_types or ()), *(self.target_types or ())}:
            raise ValueError(f"{min(both)!r} is in return_types, so it can't be in consumed_types or target_types")
        if not self.list_selectable_models():
            raise ValueError(f"{self.models[0]} needs repeats = true")
        return self

    @model_validator(mode="after")
    def _reject_blend_config(self) -> Self:
        if BLEND_NAME in self.recipes:
            raise ValueError("there is no recipes.blend: it learns its weights for the other models")
        return self

    def get_configured_columns(self) -> dict[str, str | int]:
        """Return the log's explicitly configured columns by role. Every file must have them."""
        columns = {role: getattr(self, f"{role}_column") for role in DEFAULT_COLUMNS}
        return {role: column for role, column in columns.items() if column}

    @property
    def weighted(self) -> bool:
        """Whether events have different strengths."""
        return self.weights == "strength" or len(set(self.event_types.values()) - {0}) > 1

    def dump_for_manifest(self) -> dict[str, Any]:
        """Return the values for `run.json`: with absolute paths, and no Spark properties, which may be secret."""
        values = self.model_dump(mode="json", exclude={"spark": set(self.spark.model_extra or ())})
        for key in list_setting_keys(SettingScope.PATH):
            if values[key]:
                values[key] = make_absolute(values[key])
        return values

    def get_today(self) -> dt.date:
        """Return the current date in `time_zone`."""
        return dt.datetime.now(self.time_zone).date()

    def parse_date(self, text: str) -> dt.date:
        """Parse a run date, which is YYYY-MM-DD or "today". Raise `InputError` for a date after tomorrow."""
        text = text.strip()
        today = self.get_today()
        try:
            date = today if text == "today" else dt.date.fromisoformat(text)
        except ValueError:
            raise InputError(f"--date takes YYYY-MM-DD or today, not {text!r}.") from None
        # A release with a mistyped year would remain `latest`, and make every later run a backfill.
        if date > today + dt.timedelta(days=1):
            raise InputError(f"--date {date} is in the future: the latest that can be run is tomorrow.")
        return date

    def get_cutoff_time(self, date: dt.date) -> dt.datetime:
        """Return midnight at the start of `date` in `time_zone`. That date's run uses only earlier events."""
        return dt.datetime.combine(date, dt.time(), self.time_zone)

    def get_model_config(self, name: str) -> ModelConfig:
        """Return the preset of the model `name` with the overrides in `[recipes.NAME]`. It imports torch."""
        overrides = dict(self.recipes.get(name, {}))
        preset = overrides.pop("preset", DEFAULT_PRESET)
        presets = get_model_spec(name).presets
        if not isinstance(preset, str) or preset not in presets:
            raise ValueError(f"there is no preset {preset!r}; choose {' or '.join(presets)}")
        return parse_model_config(name, _merge_overrides(dump_model_config(presets[preset]), overrides))

    def with_model_overrides(self, model: str, changes: dict[str, Any]) -> Self:
        """Return a copy with `changes` merged into `[recipes.MODEL]`. A key may be dotted, as in TOML."""
        overrides = copy.deepcopy(self.recipes.get(model, {}))
        for dotted_key, value in changes.items():
            *table_names, key = dotted_key.split(".")
            table = overrides
            for table_name in table_names:
                table = table.setdefault(table_name, {})
            table[key] = value
        return self.model_copy(update={"recipes": self.recipes | {model: overrides}})

    def with_generated_log(self, events: str) -> Self:
        """Return a copy for the log at `events`, which nightshelf wrote itself with the default columns."""
        defaults = {key: Settings.model_fields[key].default for key in list_setting_keys(SettingScope.USER_INPUT)}
        return self.model_copy(update=defaults | {"events": events, "missing_ids": (), "generated_log": True})

    def list_compared_models(self) -> list[str]:
        """Return the models that a comparison trains, in tie-break order. A blend alone needs all the others."""
        if not self.train:
            return []
        competitors = self.list_selectable_models()
        return self._list_applicable_models() if competitors == [BLEND_NAME] else competitors

    def list_compared_configs(self) -> list[ModelConfig]:
        """Return the configs of `list_compared_models`. It imports those models, and so torch."""
        return [self.get_model_config(name) for name in self.list_compared_models()]

    def list_selectable_models(self) -> list[str]:
        """Return the models that may be published, in tie-break order."""
        return [name for name in self._list_applicable_models() if name in self.models]

    def _list_applicable_models(self) -> list[str]:
        return [name for name in list_model_names() if self.repeats or not get_model_traits(name).requires_repeats]


def _validate_column_numbering(columns: dict[str, str | int], required_roles: Sequence[str]) -> None:
    column_types = {type(column) for column in columns.values()}
    if len(column_types) > 1:
        raise ValueError("give every column by name, or every column by number for a file with no header")
    if int in column_types and not columns.keys() >= set(required_roles):
        raise ValueError(f"a file with no header needs the numbers of its {' and '.join(required_roles)} columns")


def _merge_overrides(preset: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    merged = dict(preset)
    for key, override in overrides.items():
        match preset.get(key), override:
            case dict() as table, dict():
                merged[key] = _merge_overrides(table, override)
            case None, dict() if key == "warm_start":
                merged[key] = _merge_overrides(asdict(TrainingConfig()), override)
            case preset_value, True if not isinstance(preset_value, bool):
                merged[key] = "true"  # pydantic would coerce True to 1
            case preset_value, False if not isinstance(preset_value, bool):
                merged[key] = None  # TOML has no null, so `false` disables an optional key
            case tuple(), int() | float():
                merged[key] = [override]
            case _:
                merged[key] = override
    return merged
