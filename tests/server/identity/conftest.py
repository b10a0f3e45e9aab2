"""A served directory whose files can be changed while its server runs or is stopped."""

from contextlib import ExitStack

import numpy as np
import pytest

import napari_biotensor as bt
from tests.support import images, servers

POINT = bt.Roi({"point": {"x": 1, "y": 1}})


class Workspace(ExitStack):
    """A data directory, a state directory and a restartable server."""

    def __init__(self, directory):
        super().__init__()
        self.data = directory / "data"
        self.data.mkdir()
        self.state = directory / "state"
        self.client = None

    def start_server(self, *locations):
        self.close()
        server = servers.run_server(
            *locations or [self.data], state_directory=self.state, writable=True
        )
        self.running = self.enter_context(server)
        self.client = self.running.client

    def scan_files(self):
        self.client.add_source(self.data)

    def save_array(self, name, pixels=None, seed=0):
        path = self.data / name
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, images.make_noise((3, 20, 30), seed=seed) if pixels is None else pixels)
        return path

    def find_image(self, name):
        (source,) = (source for source in self.client.sources() if source.url.endswith(f"/{name}"))
        return source.images[0]

    def add_work(self, name, label_name="mask"):
        """Store a label set and an annotation for the file `name`, and return its array id."""
        image = self.find_image(name)
        self.client.upload(np.ones(image.shape, "u1"), label_name, labels_of=image.array_id)
        self.client.put_rois(image.array_id, [POINT])
        return image.array_id

    def list_names_with_work(self):
        """Return the files that show a label set, after checking that they show an annotation."""
        names = []
        for source in self.client.sources():
            has_labels = any(tensor.is_label_set for tensor in source.tensors)
            if source.images:
                assert bool(self.client.rois(source.images[0].array_id)) == has_labels
            names += [source.url.partition("/data/")[2]] if has_labels else []
        return names

    def list_statuses(self):
        return [work.status for work in self.client.list_unattached_work()]


@pytest.fixture
def workspace(tmp_path):
    with Workspace(tmp_path) as new_workspace:
        yield new_workspace
