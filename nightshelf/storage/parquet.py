"""Tables that are stored as directories of Parquet files."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from nightshelf.schemas.table_schema import Table
from nightshelf.schemas.tables import Cutoff
from nightshelf.storage.location import Location

# One Spark task reads one file, so a large table is split into many.
_BYTES_PER_FILE = 128 << 20
_ROWS_PER_GROUP = 1 << 16


@dataclass(frozen=True)
class StoredTable:
    """A table's definition and its directory. A table that is partitioned by cutoff has a subdirectory for each.

    The parameter `cutoff` of the methods selects one partition, and None selects all.
    """

    table: Table
    directory: Location
    file_prefix: str = "part"

    def list_files(self, cutoff: Cutoff | None = None) -> list[Location]:
        """Return the Parquet files, in name order."""
        return self._get_partition_directory(cutoff).list_files()

    def read(
        self, cutoff: Cutoff | None = None, columns: Sequence[str] | None = None, where: pc.Expression | None = None
    ) -> pa.Table:
        """Read the rows in the order of their files.

        Args:
            cutoff: The partition to read, or None for all.
            columns: The columns to read, or None for all.
            where: A filter on the rows.
        """
        return self.open_dataset(cutoff).to_table(columns=None if columns is None else list(columns), filter=where)

    def read_prefixed(self, prefix: str) -> pa.Table:
        """Read only the files whose names begin with `prefix`."""
        return self._open_files(file for file in self.list_files() if file.name.startswith(prefix)).to_table()

    def open_dataset(self, cutoff: Cutoff | None = None) -> ds.Dataset:
        """Open the files as an Arrow dataset, without reading their rows."""
        return self._open_files(self.list_files(cutoff))

    def save(self, rows: pa.Table, **constants: object) -> None:
        """Write a whole table that fits in memory, with an added column for each of `constants`."""
        self.write(rows.combine_chunks().to_batches(_ROWS_PER_GROUP), 0, **constants)

    def write(
        self, batches: Iterable[pa.RecordBatch], task_index: int, **constants: object
    ) -> Counter[Cutoff | None]:
        """Write one task's part of the table.

        A batch is never split between files. An unpartitioned table with no rows gets a file with its schema.

        Args:
            batches: The rows. Their columns are selected and cast by the table's schema.
            task_index: Part of the file names, so that concurrent tasks write different files.
            constants: Columns to add, each with one value for all rows.

        Returns:
            The row count of each cutoff. The key is None for an unpartitioned table.
        """
        row_counts: Counter[Cutoff | None] = Counter()
        byte_counts: Counter[Cutoff | None] = Counter()
        writers: dict[tuple[Cutoff | None, int], pq.ParquetWriter] = {}
        with ExitStack() as open_files:

            def get_writer(cutoff: Cutoff | None) -> pq.ParquetWriter:
                file_index = byte_counts[cutoff] // _BYTES_PER_FILE
                if (cutoff, file_index) not in writers:
                    name = f"{self.file_prefix}-{task_index:05}-{file_index:04}.parquet"
                    file = open_files.enter_context((self._get_partition_directory(cutoff) / name).create())
                    writers[cutoff, file_index] = open_files.enter_context(
                        pq.ParquetWriter(file, self.table.schema)
                    )
                return writers[cutoff, file_index]

            is_partitioned = self.table.by_cutoff
            cast_batches = (self._cast_batch(batch, constants) for batch in batches)
            parts = group_by_cutoff(cast_batches) if is_partitioned else ((None, batch) for batch in cast_batches)
            for cutoff, part in parts:
                get_writer(cutoff).write_batch(part)
                row_counts[cutoff] += part.num_rows
                byte_counts[cutoff] += part.nbytes
            if not writers and not is_partitioned:
                get_writer(None)
        return row_counts

    def _get_partition_directory(self, cutoff: Cutoff | None) -> Location:
        return self.directory if cutoff is None else self.directory / cutoff.name.lower()

    def _open_files(self, files: Iterable[Location]) -> ds.Dataset:
        paths = [file.filesystem_path for file in files]
        return ds.dataset(paths, self.table.schema, format="parquet", filesystem=self.directory.filesystem)

    def _cast_batch(self, batch: pa.RecordBatch, constants: dict[str, Any]) -> pa.RecordBatch:
        for name, value in constants.items():
            batch = batch.append_column(name, pa.repeat(pa.scalar(value), batch.num_rows))
        return batch.select(self.table.schema.names).cast(self.table.schema)


def group_by_cutoff(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Cutoff, pa.RecordBatch]]:
    """Split each batch by its column `cut`, and yield the parts with their cutoffs."""
    for batch in batches:
        cutoffs = np.unique(batch["cut"].to_numpy())
        for cutoff in cutoffs:
            yield Cutoff(cutoff), batch if len(cutoffs) == 1 else batch.filter(pc.field("cut") == cutoff)


def read_batches(file: Location, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """Stream `columns` of one Parquet file."""
    with file.open() as source:
        yield from pq.ParquetFile(source).iter_batches(columns=columns)
