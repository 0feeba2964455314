"""The step `ingest`."""

import re

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.errors import PythonException

from nightshelf.jobs import frames
from nightshelf.jobs.ingest import IngestKernel, LogChangedError
from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.planning import RunMode
from nightshelf.pipeline.table_requirements import get_sampling_plan
from nightshelf.readers.id_matching import LogIds
from nightshelf.readers.metadata_tables import read_metadata_tables
from nightshelf.schemas.conventions import Conventions, IdRole
from nightshelf.schemas.settings import SettingScope, list_setting_keys
from nightshelf.schemas.step_results import IngestResult
from nightshelf.schemas.tables import CATALOGUE, EVENTS, REJECTED, RETURNS, TITLES, USER_TABLE
from nightshelf.storage.location import Location


def ingest_events(context: RunContext) -> IngestResult:
    """Write the log's events and rejected rows, the catalogue and the user table to the run's tables."""
    spark_future = context.spark_future
    # While the JVM starts: an unreachable tracking store or a missing champion should stop the run now.
    if context.registry.get_champion_version() is None and not context.is_training:
        context.require_champion()
    sampling_plan = get_sampling_plan(context)
    # A run that republishes got its events when it was opened.
    row_count = None if context.plan.source_manifest else _write_events(context)
    messages = store_metadata_tables(context)
    spark_future.result()
    # A later step may be a command with other flags, and `republish` must know what was read.
    settings = context.settings.dump_for_manifest()
    return IngestResult(
        settings={key: settings[key] for key in list_setting_keys(SettingScope.INGEST)},
        flags=context.settings.overridden_keys,
        row_count=row_count,
        messages=tuple(messages),
        sampling_plan=sampling_plan,
    )


def store_metadata_tables(context: RunContext) -> list[str]:
    """Read the catalogue and the user table into the run's tables, and return messages for the operator."""
    reused_input_keys = context.plan.reused_input_keys
    settings = context.settings.model_copy(update=dict.fromkeys(reused_input_keys))
    metadata_tables = read_metadata_tables(
        settings, context.profile.forgotten, lambda role: _read_log_ids(context, role)
    )
    if "catalogue" not in reused_input_keys:
        context.run.get_table(CATALOGUE).save(metadata_tables.catalogue)
    if "users" not in reused_input_keys:
        context.run.get_table(USER_TABLE).save(metadata_tables.users)
    if context.mode is RunMode.ROLLBACK:
        return metadata_tables.messages
    paths = context.settings.dump_for_manifest()
    return metadata_tables.messages + [
        f"{paths[key]} is gone, so its stored content is used." for key in reused_input_keys
    ]


def _write_events(context: RunContext) -> int:
    profile = context.profile
    run = context.run
    byte_count = sum(Location.from_path(file).get_size() for file in profile.files)
    tasks = frames.create_task_range(context.spark, len(profile.files), byte_count // frames.BYTES_PER_TASK)
    for table in (REJECTED, TITLES, RETURNS):
        run.get_table_directory(table).delete()
    kernel = IngestKernel(
        context.settings, profile, run.get_table(REJECTED), run.get_table(TITLES), run.get_table(RETURNS)
    )
    try:
        return frames.write_table(tasks, run.get_table(EVENTS), kernel).total()
    except PythonException as error:  # Spark passes on only the text of a worker's traceback
        if match := re.search(rf"{LogChangedError.__name__}: (.*)", str(error)):
            raise LogChangedError(match[1]) from None
        raise


def _read_log_ids(context: RunContext, role: IdRole) -> LogIds:
    column = f"{role}_id"
    batches = context.run.get_table(EVENTS).open_dataset().to_batches(columns=[column])
    ids = pc.unique(pa.chunked_array([pc.unique(batch[column]) for batch in batches], pa.string()))
    conventions = context.profile.summary.conventions or Conventions()
    return LogIds(pa.table({"id": ids}), conventions.get_spelling(role))
