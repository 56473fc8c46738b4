from pathlib import Path

import numpy as np
import pytest

from gaussmix.files.formats import text
from gaussmix.sources.files import open_files


@pytest.fixture
def read(tmp_path):
    """Save text or bytes, or take a path, and return the names, rows and notes that a fit would get."""

    def read(content, **options):
        path = content
        if not isinstance(content, Path | list):
            path = tmp_path / "table.csv"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        source = open_files(path, **options)
        try:
            rows = source.take(np.arange(10**6)).values
            return source.names, rows, " ".join(source.notes)
        finally:
            source.close()

    return read


@pytest.fixture
def out_of_core(monkeypatch):
    """Treat every file as large: many blocks, and none kept in memory."""
    monkeypatch.setattr("gaussmix.sources.files.IN_MEMORY", 0)
    monkeypatch.setattr(text, "FIRST_BLOCK", 2000)
    monkeypatch.setattr(text, "BLOCK", 500)
