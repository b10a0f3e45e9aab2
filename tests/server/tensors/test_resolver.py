"""The tensor that an array id resolves to."""

import numpy as np
import pytest

import napari_biotensor as bt
from tests.support import servers


def test_id_of_a_removed_image_does_not_resolve_to_its_labels(start_server, tmp_path):
    np.save(tmp_path / "a.npy", np.full((8, 8), 200, "u1"))
    running = start_server(tmp_path, writable=True)
    client, image_id = running.client, running.get_array_id()
    labels = client.upload(np.ones((8, 8), "u1"), "mask", labels_of=image_id)
    (tmp_path / "a.npy").unlink()
    servers.wait_until(lambda: running.server.services.sources.get_source(image_id) is None)
    with pytest.raises(bt.NotFoundError):
        client.describe(image_id)
    assert np.asarray(client.open(labels.array_id)).all()
