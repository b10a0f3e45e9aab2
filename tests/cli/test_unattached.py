"""The `unattached` command."""

import json

import numpy as np

import napari_biotensor as bt
from tests.support import images


def test_personal_work_is_listed_relinked_and_deleted(run_command, tmp_path, monkeypatch):
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "home"))
    paths = [tmp_path / f"{name}.npy" for name in ("a", "b", "new")]
    for seed, path in enumerate(paths):
        np.save(path, images.make_noise((8, 8), seed=seed))
    with bt.serve(*paths[:2]) as server:
        client = bt.connect(server.url)
        image_ids = [tensor.array_id for tensor in client.tensors()]
        for image_id in image_ids:
            client.upload(np.ones((8, 8), "u1"), "nuclei", labels_of=image_id)
    for path in paths[:2]:
        path.unlink()
    assert f"{image_ids[0]}  missing  {paths[0].as_uri()}  nuclei" in run_command("unattached")
    run_command("unattached", "--relink", image_ids[0], "--to", paths[2])
    with bt.serve(tmp_path) as server:
        assert len(bt.connect(server.url).tensors("new.npy")) == 2
        assert json.loads(run_command("unattached", server.url, "--json")) == [
            {
                "image_id": image_ids[1],
                "source_url": paths[1].as_uri(),
                "status": "missing",
                "upload_ids": [f"{image_ids[1]}/@labels/nuclei"],
                "annotation_count": 0,
                "candidates": {},
            }
        ]
        run_command("unattached", server.url, "--delete", image_ids[1])
        assert run_command("unattached", server.url, "--json") == "[]"
