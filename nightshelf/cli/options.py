"""The flags that several commands share, in groups that map a parameter name to its Typer annotation.

A flag whose parameter name is a field of `Settings` overrides that setting, with no other code. This module does
not import the settings, so that `--help` stays fast.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

type Command = Callable[..., None]
type OptionGroup = dict[str, Any]


def create_option(help: str, metavar: str) -> Any:
    """Return a Typer option whose default is None. `metavar` is the placeholder for its value in `--help`."""
    return Option(help=help, metavar=metavar, show_default=False)


def add_option_groups(*groups: OptionGroup) -> Callable[[Command], Command]:
    """Return a decorator that adds the flags of `groups` to a command, which reads them from `context.params`."""

    def decorate(command: Command) -> Command:
        declared_parameters = inspect.signature(command).parameters
        added_parameters = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for group in groups
            for name, annotation in group.items()
        ]

        def wrapper(**flags: Any) -> None:
            command(**{name: flags[name] for name in declared_parameters})

        parameters = [*declared_parameters.values(), *added_parameters]
        wrapper.__name__ = command.__name__
        wrapper.__doc__ = command.__doc__
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        vars(wrapper)["__signature__"] = inspect.Signature(parameters)
        return wrapper

    return decorate


def _declare_text_flag(help: str, metavar: str) -> Any:
    return Annotated[str | None, create_option(help, metavar)]


def _declare_boolean_flag(flag: str, help: str) -> Any:
    return Annotated[bool | None, Option(flag, help=help, show_default=False)]


CONFIG_OPTIONS: OptionGroup = {
    "config": Annotated[
        Path | None, create_option("The settings file (default nightshelf.toml, if it exists).", "FILE")
    ]
}
WORKSPACE_OPTIONS: OptionGroup = {
    "workspace": _declare_text_flag("The directory of tables, models and lists (default workspace).", "DIR|s3://…"),
    **CONFIG_OPTIONS,
}
EVENT_LOG_OPTIONS: OptionGroup = {
    "events": _declare_text_flag(
        "The event log: a CSV, TSV, Parquet, JSON Lines or xlsx file, a directory, a glob or an s3:// URL.", "PATH"
    ),
    "user_column": _declare_text_flag(
        "The user id column: a name (default user_id), or a number if there is no header.", "COLUMN"
    ),
    "item_column": _declare_text_flag("The item id column (default item_id).", "COLUMN"),
    "time_column": _declare_text_flag("The optional event time column (default timestamp).", "COLUMN"),
    "weight_column": _declare_text_flag("The optional weight column (default weight).", "COLUMN"),
    "type_column": _declare_text_flag("The optional event type column (default event_type).", "COLUMN"),
    "title_column": _declare_text_flag("The optional item title column.", "COLUMN"),
    "weights": _declare_text_flag(
        "How weights are used (default filter, which drops weights of zero or less).", "filter|ignore|strength"
    ),
    "event_types": _declare_text_flag("The event types to keep, and the weight of each.", "view=1,purchase=5"),
    "consumed_types": _declare_text_flag("The event types that exclude an item (default purchases).", "TYPES"),
    "target_types": _declare_text_flag("The event types to predict (default the consumed types).", "TYPES"),
    "return_types": _declare_text_flag("The event types that cancel a purchase (default refunds).", "TYPES"),
    "encoding": _declare_text_flag("The encoding of text files that are neither Unicode nor Windows-1252.", "NAME"),
    "separator": _declare_text_flag("The column separator of text files, if it isn't detected.", "TEXT"),
    "time_format": _declare_text_flag("The strptime format of the time column, if it isn't detected.", "FORMAT"),
    "missing_ids": _declare_text_flag(
        "Comma-separated ids that represent a missing value. '' keeps all ids.", "NULL,0"
    ),
    "date_order": _declare_text_flag("How to parse a date such as 03/04/2011.", "day_first|month_first"),
}
REPEATS_OPTIONS: OptionGroup = {
    "repeats": _declare_boolean_flag("--repeats/--no-repeats", "Allow items from the user's history on the lists.")
}
BUSINESS_RULE_OPTIONS: OptionGroup = {
    "catalogue": _declare_text_flag("The item catalogue, with titles, categories and availability.", "PATH"),
    "users": _declare_text_flag("The user table, whose users get a list even with no events.", "PATH"),
    "block_fees": _declare_boolean_flag(
        "--block-fees/--no-block-fees", "Exclude fees such as postage (the default with no settings file)."
    ),
    **REPEATS_OPTIONS,
}
TOP_N_OPTIONS: OptionGroup = {
    "top_n": Annotated[int | None, create_option("The length of each list (default 10).", "N")]
}
MODEL_OPTIONS: OptionGroup = {
    "models": _declare_text_flag("The comma-separated candidate models (default all).", "NAMES")
}
ACCEPT_OPTIONS: OptionGroup = {
    "accept": Annotated[list[str] | None, create_option("Only warn if this anomaly check fails.", "CHECK")]
}
RUN_OPTIONS: OptionGroup = {
    **MODEL_OPTIONS,
    **TOP_N_OPTIONS,
    **ACCEPT_OPTIONS,
    "no_train": _declare_boolean_flag("--no-train", "Score with the current champion, without training."),
    "compare": _declare_boolean_flag("--compare", "Compare the candidate models, even if no comparison is due."),
}
