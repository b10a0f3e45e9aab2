"""Feature tables that other programs have written as OME-Zarr `properties`."""

import numpy as np
import pytest

from napari_biotensor.protocol import label_features
from tests.support import images


@pytest.mark.parametrize("max_inline_rows", [1, 10])
def test_properties_of_mixed_types_are_read_whatever_their_number(
    start_server, tmp_path, monkeypatch, max_inline_rows
):
    monkeypatch.setattr(label_features, "MAX_INLINE_ROWS", max_inline_rows)
    pixels = np.ones((4, 4), "u1")
    properties = [{"label-value": 1, "grade": 2}, {"label-value": 5, "grade": "high"}]
    store = images.write_ome_zarr(tmp_path / "a", pixels, "yx")
    images.add_label_set(store, "b", pixels, "yx", image_label={"properties": properties})
    running = start_server(store)
    features = running.client.features(running.get_array_id() + "/@labels/b")
    assert features.to_dict("list") == {"index": [1, 5], "grade": ["2", "high"]}
