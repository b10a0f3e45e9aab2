"""The label set of a plate that combines those of its fields."""

import numpy as np
import pytest

import napari_biotensor as bt
from tests.support import images


def test_read_fails_if_another_server_has_just_discarded_a_member(start_server, tmp_path):
    fields = {name: [images.make_noise((8, 8))] for name in ("A/1/0", "A/2/0")}
    path = images.write_plate(tmp_path / "plate.zarr", fields, "yx")
    options = {"state_directory": tmp_path / "state", "writable": True}
    first, second = start_server(path, **options), start_server(path, **options)
    (source,) = second.client.sources("plate")
    labels = np.ones((8, 8), "u1")
    upload = second.client.upload(labels, "cells", labels_of=source.images[0].array_id)
    served = first.server.services.tensors.find_tensor(f"{source.source_id}/plate/@labels/cells")
    level, token = served.get_level((), ""), served.version.get_token()
    assert level.read_source(np.s_[0:8, 0:8], token).all()
    second.client.discard(upload.array_id)
    with pytest.raises(bt.ContentChangedError):
        level.read_source(np.s_[0:8, 0:8], token)
