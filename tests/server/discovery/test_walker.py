"""The entries that a directory traversal skips."""

import sys

import pytest

from tests.server.helpers import write_tiff


@pytest.mark.skipif(sys.platform == "win32", reason="symlinks require privileges on Windows")
def test_hidden_files_and_symlink_cycles_are_skipped(start_server, tmp_path):
    write_tiff(tmp_path / "a/b.TIF")
    for hidden_path in ("._b.TIF", ".Trash/c.tif"):
        write_tiff(tmp_path / "a" / hidden_path)
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert [source.name for source in start_server(tmp_path).client.sources()] == ["b.TIF"]
