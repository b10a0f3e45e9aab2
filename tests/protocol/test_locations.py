"""File URLs, with the path rules of each operating system, and the options of S3 URLs."""

import ntpath
import platform
import sys
from types import SimpleNamespace

import pytest

import napari_biotensor as bt
from napari_biotensor.protocol import locations, source_urls


@pytest.fixture
def windows_paths(monkeypatch):
    if sys.platform != "win32":
        for module in (locations, source_urls):
            monkeypatch.setattr(module, "os", SimpleNamespace(name="nt", path=ntpath))
        url2pathname = pytest.importorskip("nturl2path").url2pathname
        monkeypatch.setattr(locations, "url2pathname", url2pathname)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("file://nas/share/a%20b.tif", r"\\nas\share\a b.tif"),
        ("file:////nas/share/a.tif", r"\\nas\share\a.tif"),
        ("file:///C:/data/a.tif", r"C:\data\a.tif"),
        ("file://localhost/C:/data/a.tif", r"C:\data\a.tif"),
    ],
)
def test_file_url_on_windows_names_a_share_or_a_drive(windows_paths, url, expected):
    assert locations.normalize_location(url) == expected


@pytest.mark.parametrize("path", [r"\\nas\share\a.tif", r"C:\data\a.tif"])
def test_source_url_on_windows_gives_its_path_back(windows_paths, path):
    assert source_urls.parse_file_url(source_urls.make_file_url(path.replace("\\", "/"))) == path


@pytest.mark.skipif(sys.platform == "win32", reason="Windows opens the share")
def test_file_url_of_another_host_is_not_taken_for_a_local_path():
    for host in ("", "localhost", platform.node()):
        assert locations.normalize_location(f"file://{host}/data/a.tif") == "/data/a.tif"
    with pytest.raises(bt.InvalidRequestError, match="mount"):
        locations.normalize_location("file://nas.invalid/data/a.tif")


def test_s3_url_keeps_its_own_options():
    url = "s3://bucket/a.zarr?region=eu-west-1"
    assert locations.add_s3_options(url, region="us-east-1", endpoint="") == url
