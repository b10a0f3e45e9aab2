"""No path outside the served roots is read."""

import json
import sys

import numpy as np
import pytest
import tifffile

import napari_biotensor as bt
from tests.support import images


@pytest.mark.skipif(sys.platform == "win32", reason="symlinks require privileges on Windows")
def test_symlinks_metadata_and_array_ids_cannot_escape_root(start_server, tmp_path):
    private = tmp_path / "private"
    root = tmp_path / "root"
    pixels = images.make_noise((9, 9))
    images.write_ome_zarr(private / "p.zarr", pixels, "yx")
    images.write_ome_tiff(private / "p.ome.tif", pixels, "YX")
    for name in ("by_chunk", "by_path"):
        images.write_ome_zarr(root / name, pixels + 1, "yx")
    (root / "file.tif").symlink_to(private / "p.ome.tif")
    (root / "directory").symlink_to(private)
    (root / "by_chunk/0/0.0").unlink()
    (root / "by_chunk/0/0.0").symlink_to(private / "p.zarr/0/0.0")
    attributes = json.loads((root / "by_path/.zattrs").read_text())
    attributes["multiscales"][0]["datasets"][0]["path"] = "../../private/p.zarr/0"
    (root / "by_path/.zattrs").write_text(json.dumps(attributes))
    xml = tifffile.tiffcomment(private / "p.ome.tif").replace(
        'PlaneCount="1"/>',
        'PlaneCount="1"><UUID FileName="../private/p.ome.tif">urn:uuid:1</UUID></TiffData>',
    )
    (root / "by_xml.companion.ome").write_text(xml)
    client = start_server(root).client
    source_ids = [source.source_id for source in client.sources()]
    assert len(source_ids) >= 3
    for array_id in (*source_ids, f"{source_ids[0]}/../../private/p.zarr", str(private / "p.zarr")):
        with pytest.raises(bt.BiotensorError):
            np.asarray(client.open(array_id))
