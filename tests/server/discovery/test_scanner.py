"""Reindexing of sources whose files change."""

from tests.server.helpers import list_tensor_names, write_tiff
from tests.support.servers import wait_until


def test_partially_written_file_is_listed_once_complete(start_server, tmp_path):
    content = write_tiff(tmp_path / "complete.tif").read_bytes()
    directory = tmp_path / "data"
    directory.mkdir()
    (directory / "a.tif").write_bytes(content[: len(content) // 2])
    write_tiff(directory / "b.tif")
    client = start_server(directory).client
    assert list_tensor_names(client) == ["b.tif"]
    assert "truncated" in client.sources("a.tif")[0].error
    (directory / "a.tif").write_bytes(content)
    wait_until(lambda: list_tensor_names(client) == ["a.tif", "b.tif"])
