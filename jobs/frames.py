"""Reads and writes stored tables as DataFrames. Tasks do the I/O through `storage`, so Spark needs no connector."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from nightshelf.schemas.tables import Cutoff
from nightshelf.storage.parquet import StoredTable, read_batches

type Kernel = Callable[[Iterable[pa.RecordBatch]], Iterable[pa.RecordBatch]]  # transforms one task's batches

BYTES_PER_TASK = 32 << 20


def create_task_range(spark: SparkSession, id_count: int, min_task_count: int) -> DataFrame:
    """Return a DataFrame whose column `id` holds 0 to `id_count` - 1.

    Args:
        spark: The session.
        id_count: The number of work items, such as files. It also limits the number of partitions.
        min_task_count: The minimum number of partitions. There is also at least one for each core.
    """
    task_count = max(spark.sparkContext.defaultParallelism, min_task_count)
    return spark.range(0, id_count, 1, max(1, min(id_count, task_count)))


def get_partition_count(frame: DataFrame) -> int:
    """Return the session's shuffle partition count, which is sized to the event log."""
    return int(str(frame.sparkSession.conf.get("spark.sql.shuffle.partitions")))


def partition_by_user(frame: DataFrame) -> DataFrame:
    """Repartition by `user_id`, so that later groupings, windows and joins on it need no shuffle."""
    return frame.repartition(get_partition_count(frame), "user_id")


def read_table(
    spark: SparkSession,
    stored_table: StoredTable,
    columns: Sequence[str] | None = None,
    cutoff: Cutoff | None = None,
) -> DataFrame:
    """Return a stored table as a DataFrame.

    Args:
        spark: The session.
        stored_table: The table to read.
        columns: The columns to read. The default is all.
        cutoff: The only cutoff to read, for a table that is partitioned by cutoff. The default is all.
    """
    files = stored_table.list_files(cutoff)
    table_schema = stored_table.table.schema
    schema = pa.schema(table_schema.field(name) for name in columns or table_schema.names)

    def read_files(index_batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in index_batches:
            for file_index in batch["id"].to_numpy():
                yield from read_batches(files[file_index], schema.names)

    total_bytes = sum(file.get_size() for file in files)
    file_indices = create_task_range(spark, len(files), total_bytes // BYTES_PER_TASK)
    return file_indices.mapInArrow(read_files, from_arrow_schema(schema))


def write_table(
    frame: DataFrame, stored_table: StoredTable, kernel: Kernel | None = None, **constants: object
) -> Counter[int]:
    """Replace the content of a stored table.

    Args:
        frame: The rows to write, or the input of `kernel`.
        stored_table: The table to replace.
        kernel: A transformation whose output is written instead of `frame`. It runs in the writer's UDF, because
            its output is many times its input, and would take longer to pass through the JVM than to compute.
        **constants: The values of columns that are the same in every row.

    Returns:
        The row count of each cutoff. A table that has no cutoffs is counted under `Cutoff.ALL`.
    """
    stored_table.directory.delete()

    def write_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        task = TaskContext.get()
        assert task is not None
        output_batches = kernel(batches) if kernel else batches
        for cutoff, row_count in stored_table.write(output_batches, task.partitionId(), **constants).items():
            cutoff_index = int(Cutoff.ALL if cutoff is None else cutoff)
            yield pa.RecordBatch.from_pydict({"cutoff": [cutoff_index], "row_count": [row_count]})

    row_counts: Counter[int] = Counter()
    for row in frame.mapInArrow(write_partition, "cutoff long, row_count long").collect():
        row_counts[row.cutoff] += row.row_count
    stored_table.directory.delete_staged_files()
    return row_counts
