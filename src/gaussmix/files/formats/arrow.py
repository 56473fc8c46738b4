"""Files with an Arrow schema, read a few columns and rows at a time: Parquet, Arrow IPC and Delta tables."""

import os
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gaussmix.data.arrow import index_columns
from gaussmix.files.dialect import Dialect
from gaussmix.files.folders import delta_table
from gaussmix.files.streams import undamaged
from gaussmix.files.table import BATCH_CELLS, Batch, FileTable, Kind, Table, kind_of

_BUFFER = 1 << 20  # without one, Arrow reads a whole row group at once, however large
_THREADED = pa.cpu_count() > 2  # of two cores, the kernel needs the second


class _ArrowTable(Table):
    @abstractmethod
    def _read(self, names: list[str] | None, size: int) -> Iterable[Any]:
        """Yield record batches that have these columns, or all. ``size`` rows each would be best."""

    def _describe(self, schema: Any, n_rows: int | None) -> None:
        self._schema, self.metadata = schema, schema.metadata
        self.header, self.n_rows = tuple(schema.names), n_rows
        index = index_columns(schema)
        kinds = (Kind.OTHER if _is_period(field) else kind_of(field.type) for field in schema)
        self.kinds = [Kind.INDEX if j in index else kind for j, kind in enumerate(kinds)]

    def precision(self, positions: Sequence[int]) -> type[np.floating[Any]]:
        types = (self._schema.field(j).type for j in positions)
        return np.float32 if all(kind == pa.float32() for kind in types) else np.float64

    def batches(self, positions: Sequence[int] | None = None) -> Iterator[Batch]:
        names = self._schema.names
        if positions is None or len(set(names)) < len(names):
            positions, wanted = range(len(names)), None
        else:
            wanted = [names[j] for j in positions]
        size, done = max(BATCH_CELLS // max(len(positions), 8), 256), 0
        with self._reading():
            for stored in self._read(wanted, size):
                for batch in (stored.slice(start, size) for start in range(0, len(stored), size)):
                    cells = batch.columns if wanted is None else [batch[name] for name in wanted]
                    columns = {j: pa.chunked_array([own]) for j, own in zip(positions, cells, strict=True)}
                    yield Batch(self, columns, np.arange(done + 1, done + 1 + len(batch)))
                    done += len(batch)
        if not done:
            yield Batch(self, dict(enumerate(self._schema.empty_table().columns)), np.arange(0))

    def _reading(self) -> AbstractContextManager[None]:
        return undamaged(self.label, pa.ArrowException, OSError, ValueError)


def _is_period(field: Any) -> bool:
    """Whether it holds pandas' periods, which Arrow gives as bare integers until pandas has registered the type."""
    return bool(field.metadata and field.metadata.get(b"ARROW:extension:name") == b"pandas.period")


class _ArrowFile(_ArrowTable, FileTable):
    def _open(self) -> None:
        source = self._source
        self._file = pa.OSFile(os.fsencode(source.path)) if source.is_plain_file else source.random_access()
        with self._reading():
            self._read_schema()
            if any(map(_is_period, self._schema)) and find_spec("pandas"):
                pa.array(import_module("pandas").array([], "period[D]"))  # registers the type
                self._read_schema()

    @abstractmethod
    def _read_schema(self) -> None: ...

    def close(self) -> None:
        self._file.close()
        super().close()


class ParquetTable(_ArrowFile):
    def _read_schema(self) -> None:
        self._parquet = pq.ParquetFile(
            self._file, buffer_size=_BUFFER, pre_buffer=False, page_checksum_verification=True
        )
        self._describe(self._parquet.schema_arrow, self._parquet.metadata.num_rows)

    def _read(self, names: list[str] | None, size: int) -> Iterable[Any]:
        return self._parquet.iter_batches(size, columns=names, use_threads=_THREADED)  # type: ignore[no-any-return]


class FeatherTable(_ArrowFile):
    """Arrow IPC as a file or as a stream. Neither says how many rows it has, short of being read."""

    def _read_schema(self) -> None:
        self._describe(self._reader()[0], None)

    def _reader(self) -> tuple[Any, Iterable[Any]]:
        self._file.seek(0)
        if self._source.head.startswith(b"FEA1"):
            from pyarrow.feather import read_table

            with warnings.catch_warnings(action="ignore"):  # that R's old format is deprecated
                table = read_table(self._file)
            return table.schema, table.to_batches()
        if self._source.head.startswith(b"ARROW1"):
            file = pa.ipc.open_file(self._file)
            return file.schema, map(file.get_batch, range(file.num_record_batches))
        stream = pa.ipc.open_stream(self._file)
        return stream.schema, stream

    def _read(self, names: list[str] | None, size: int) -> Iterable[Any]:
        for batch in self._reader()[1]:
            batch.validate(full=True)  # Arrow trusts the offsets in a file, and would crash on damaged ones
            yield batch


class DeltaTable(_ArrowTable):
    def __init__(self, folder: str, dialect: Dialect) -> None:
        super().__init__(folder, dialect)
        self._dataset, keys = delta_table(Path(folder))
        self.paths = [os.path.join(folder, file) for file in self._dataset.files]
        with self._reading():
            self._describe(self._dataset.schema, self._dataset.count_rows())
        for key in keys:
            self.kinds[self._schema.names.index(key)] = Kind.LABELS

    def _read(self, names: list[str] | None, size: int) -> Iterable[Any]:
        # The log lists the newest files first.
        for part in reversed(list(self._dataset.get_fragments())):
            yield from part.to_batches(
                self._schema, names, batch_size=size, batch_readahead=1, use_threads=False
            )
