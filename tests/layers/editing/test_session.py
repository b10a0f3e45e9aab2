"""Random edits, saves, deletions and kills of a label set, against a NumPy model."""

import shutil

import numpy as np
import pytest

import napari_biotensor as bt
from napari_biotensor.layers.editing.journal import get_journal_directory
from napari_biotensor.layers.editing.session import EditSession
from tests.support import servers

SHAPE = (2, 1300, 2100)


class Editor:
    """An `EditSession`, and the labels that saving it must give."""

    def __init__(self, client, array_id, expected):
        self._client, self.array_id, self.expected = client, array_id, expected.copy()
        self.session = self._open_session()

    def paint_box(self, rng):
        z, y, x = (int(rng.integers(size)) for size in SHAPE)
        box, base = self.session.read_base(np.s_[z : z + 1, y : y + 1, x : x + 1])
        window = self.session.open_window(box, base)
        np.testing.assert_array_equal(window.recorded, self.expected[box][0])
        labels = window.recorded.copy()
        labels[y - box[1].start :, : x - box[2].start + 1] = rng.choice([0, 0, 3, 200, 70_000])
        self.session.record_edits(window, labels)
        self.expected[box] = labels

    def simulate_crash(self, directory):
        """Restart from the files as they are while the journal is open."""
        journal = self.session.journal
        if journal:
            paths = get_journal_directory().glob(f"{journal.path.name}*")
            copies = [shutil.copy(path, directory) for path in paths]
            journal.discard()
            for copy in copies:
                shutil.move(copy, get_journal_directory())
            self.session = self._open_session()

    def _open_session(self):
        base = self._client.describe(self.array_id, metadata=True)
        image = self._client.describe(self.array_id.partition("/@")[0], metadata=True)
        return EditSession(self._client, base, image)


@pytest.mark.parametrize("seed", range(2))
def test_every_version_equals_the_model(seed, tmp_path):
    rng = np.random.default_rng(seed)
    np.save(tmp_path / "a.npy", np.full(SHAPE, seed, "u1"))
    arguments = tmp_path / "a.npy", "--writable", "--state-dir", tmp_path / "state"
    with servers.ServerProcess(*arguments) as server:
        client = bt.connect(server.url, timeout=2)
        labels = np.kron(rng.integers(0, 5, (2, 13, 21), "u1"), np.ones((100, 100), "u1"))
        first = client.upload(labels, "cells", labels_of=client.tensors()[0].array_id)
        model = {first.array_id: labels.astype("u4")}
        editors = [Editor(client, first.array_id, model[first.array_id]) for _ in range(2)]

        def kill_server(*_):
            server.kill()

        actions = ["paint"] * 24 + ["save"] * 8 + ["delete", "crash"] * 4 + ["kill", "kill saving"]
        for action in rng.permutation(actions):
            index = rng.integers(2)
            editor = editors[index]
            if action == "paint":
                editor.paint_box(rng)
            elif action == "crash":
                editor.simulate_crash(tmp_path)
            elif action == "save":
                info, _ = editor.session.save_version()
                assert info.array_id not in model
                assert info.max_label >= editor.expected.max()
                model[info.array_id] = editor.expected
                editor.session.journal.discard()
                array_id = rng.choice(list(model))
                editors[index] = Editor(client, array_id, model[array_id])
            elif action == "delete":
                if unused_ids := sorted(model.keys() - {other.array_id for other in editors}):
                    client.discard(unused_ids[0])
                    del model[unused_ids[0]]
            else:
                if action == "kill saving":
                    editor.paint_box(rng)
                    with pytest.raises(bt.ServerUnavailableError):
                        editor.session.save_version(progress=kill_server)
                server.kill()
                server.start()
        assert {tensor.array_id for tensor in client.tensors() if tensor.is_label_set} == set(model)
        for array_id, expected in model.items():
            np.testing.assert_array_equal(client.open(array_id), expected)
            np.testing.assert_array_equal(client.open(array_id, 1), expected[:, ::2, ::2])
        for editor in editors:
            editor.session.journal.discard()
