"""The content of the catalog rows."""

import numpy as np
import tifffile

from napari_biotensor.client.formatting import format_bytes


def test_search_results_with_equal_names_include_their_directory(window, start_server, tmp_path):
    for well in ("A1", "B2"):
        (tmp_path / "plate" / well).mkdir(parents=True)
        np.save(tmp_path / "plate" / well / "image.npy", np.ones((9, 9)))
    window.enter_address(start_server(tmp_path / "plate").url)
    window.wait_for_row("A1")
    window.type_text(window.dock.search_field, "image")
    window.click_row("B2/image.npy")
    assert window.get_row_names() == ["A1/image.npy", "B2/image.npy"]
    assert "plate/B2" in window.get_details_text()


def test_rows_show_series_names_pixel_sizes_and_the_size_on_disk(window, start_server, tmp_path):
    path = tmp_path / "data" / "scan.ome.tif"
    path.parent.mkdir()
    with tifffile.TiffWriter(path, ome=True) as writer:
        for name in ("control", "treated"):
            metadata = {"axes": "CZYX", "Name": name, "PhysicalSizeX": 0.26}
            writer.write(np.ones((2, 24, 30, 40), "u2"), metadata=metadata, compression="zlib")
    window.enter_address(start_server(path.parent).url)
    assert (
        window.get_row("scan.ome.tif").detail == f"2 images · {format_bytes(path.stat().st_size)}"
    )
    window.expand_row("scan.ome.tif")
    assert window.get_row("treated").detail == "2 channels, 24 planes, 40 × 30, 0.26 µm"
