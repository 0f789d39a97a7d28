import pytest

from posterity.tables import Options, byte_source, open_table
from posterity.tables.formats import delimited, parquet


@pytest.fixture(scope="session")
def open_contents(tmp_path_factory):
    """Save contents as files named 1.csv, 2.csv, ... and open them as one table."""
    directory = tmp_path_factory.mktemp("tables")

    def save(*contents, **options):
        paths = [directory / f"{number}.csv" for number in range(1, len(contents) + 1)]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_table(paths, Options(**options))

    return save


@pytest.fixture(params=["whole", "whole by polars", "batches", "batches by polars"])
def all_read_paths(request, monkeypatch):
    """Send small files down the routes that large ones take."""
    if "batches" in request.param:
        monkeypatch.setattr(byte_source, "BATCH_BYTES", 24)
        monkeypatch.setattr(parquet, "BATCH_ROWS", 2)
    if "polars" in request.param:
        monkeypatch.setattr(delimited, "MAX_PYTHON_BYTES", 0)
