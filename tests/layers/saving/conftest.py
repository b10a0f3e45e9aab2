"""A calibrated image with a label set, for the extract and upload tests."""

import pytest

from tests.support import images


@pytest.fixture(scope="module")
def pixels():
    return images.make_noise((3, 2101, 1303))


@pytest.fixture
def image(open_path, pixels, tmp_path):
    """The Image layer of `pixels`. The viewer also has its label set, "cells"."""
    options = {"scale": [2, 0.5, 0.5], "offset": [4, 100, 200], "chunks": (1, 512, 512)}
    store = images.write_ome_zarr(tmp_path / "a", pixels, "zyx", **options)
    images.add_label_set(store, "cells", pixels % 5, "zyx")
    return open_path(store, "?open=with-labels")[0]
