"""A Parquet file, read a few columns and rows at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gaussmix.files.dialect import Dialect
from gaussmix.files.streams import Bytes
from gaussmix.files.table import BATCH_CELLS, UNNAMED_INDEX, Batch, Kind, Table, is_label, kind_of

_BUFFER = 1 << 20  # without one, Arrow reads a whole row group at once, however large
_THREADED = pa.cpu_count() > 2  # of two cores, the kernel needs the second


class ParquetTable(Table):
    def __init__(self, source: Bytes, dialect: Dialect) -> None:
        super().__init__(source.label, dialect)
        self._source, self.paths = source, [source.path] if source.is_plain_file else []
        with self._reading():
            file = pa.OSFile(os.fsencode(source.path)) if source.is_plain_file else source.random_access()
            self._file = pq.ParquetFile(
                file, buffer_size=_BUFFER, pre_buffer=False, page_checksum_verification=True
            )
            self._schema = self._file.schema_arrow
            index = (self._schema.pandas_metadata or {}).get("index_columns", [])
        self.metadata = self._schema.metadata
        self.header, self.n_rows = tuple(self._schema.names), self._file.metadata.num_rows
        self.kinds = [
            Kind.INDEX if field.name in index or UNNAMED_INDEX.fullmatch(field.name) else kind_of(field.type)
            for field in self._schema
        ]

    def holds_labels(self, position: int) -> bool:
        return super().holds_labels(position) and is_label(self._schema.field(position).type)

    def close(self) -> None:
        self._file.close(force=True)
        self._source.close()

    def precision(self, positions: Sequence[int]) -> type[np.floating[Any]]:
        return (
            np.float32 if all(self._schema.field(j).type == pa.float32() for j in positions) else np.float64
        )

    def batches(self, positions: Sequence[int] | None = None) -> Iterator[Batch]:
        names = self._schema.names
        if positions is None or len(set(names)) < len(names):
            positions, wanted = range(len(names)), None
        else:
            wanted = [names[j] for j in positions]
        size, done = max(BATCH_CELLS // max(len(positions), 8), 256), 0
        if not self.n_rows:
            yield Batch(self, dict(enumerate(self._schema.empty_table().columns)), np.arange(0))
        with self._reading():
            for batch in self._file.iter_batches(size, columns=wanted, use_threads=_THREADED):
                cells = batch.columns if wanted is None else [batch[name] for name in wanted]
                columns = {j: pa.chunked_array([column]) for j, column in zip(positions, cells, strict=True)}
                yield Batch(self, columns, np.arange(done + 1, done + 1 + len(batch)))
                done += len(batch)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise ValueError(
                f"{self.label} is damaged, cut short or still being written ({reason}). Export it again."
            ) from None
