from pathlib import Path

import pytest

from markovia.data.frames import ColumnSchema
from markovia.formats.observations import read_observations
from markovia.formats.source import InputFile


@pytest.fixture
def read_file(tmp_path, monkeypatch):
    """A function that writes `content`, unless it is None, and reads it as the command does."""
    monkeypatch.chdir(tmp_path)

    def read_file(
        content, *columns, name="data.txt", sequence=None, order=None, types=(), **options
    ):
        if content is not None:
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        schema = ColumnSchema(columns or None, sequence, order)
        return read_observations(InputFile(name, **options), schema, types)

    return read_file
