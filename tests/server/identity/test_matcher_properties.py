"""Under any sequence of file operations and restarts, no work is lost or on the wrong image."""

import shutil
import tempfile
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import napari_biotensor as bt
from napari_biotensor.protocol.source_urls import parse_file_url
from tests.server.identity.conftest import Workspace
from tests.support import images

NAMES = st.sampled_from([f"{directory}/{name}" for directory in "de" for name in ("a", "b", "c")])
SELECTORS = st.integers(0, 5)


@dataclass
class Image:
    """One file through all its paths. Copies of it are other images with the same `seed`."""

    seed: int
    suffix: str
    is_blank: bool
    work_names: set = field(default_factory=set)
    array_id: str | None = None
    # The work that a server has shown on another file while it also served this one.
    foreign_work_names: set = field(default_factory=set)

    def make_pixels(self):
        planes = [images.make_noise((12, 16), seed=99 * self.seed + z) for z in range(2)]
        return np.stack(planes) * (not self.is_blank)


@dataclass
class Work:
    """The image that a label set and an annotation of one name were made on."""

    image: Image
    # Whether only renames have happened to the image and its copies, so that it must follow.
    is_certain: bool = True


class StoredWorkMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp()).resolve()
        self.workspace = Workspace(self.directory)
        self.images_by_path = {}
        self.work_by_name = {}
        self.seeds = count()
        self.copied_seeds = set()

    def teardown(self):
        self.workspace.close()
        shutil.rmtree(self.directory)

    def select_path(self, selector):
        return sorted(self.images_by_path)[selector % len(self.images_by_path)]

    def clear_path(self, name, suffix):
        path = self.workspace.data / (name + suffix)
        path.parent.mkdir(exist_ok=True)
        if path.exists():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
            self.mark_uncertain(self.images_by_path.pop(path))
        return path

    def mark_uncertain(self, image):
        for name in image.work_names:
            self.work_by_name[name].is_certain = False

    def has_twin(self, image):
        """Return whether another file has ever had the same pixels."""
        return image.is_blank or image.seed in self.copied_seeds

    def write_image(self, path, image):
        if image.suffix == ".zarr":
            images.write_ome_zarr(path, image.make_pixels(), "zyx", chunks=(1, 12, 16))
        else:
            np.save(path, image.make_pixels())
        self.images_by_path[path] = image

    @initialize()
    def create_annotated_images(self):
        self.create_or_replace_image("d/a", ".npy", is_blank=False)
        self.create_or_replace_image("d/b", ".zarr", is_blank=False)
        self.create_or_replace_image("e/a", ".npy", is_blank=True)
        self.workspace.start_server()
        for selector in range(3):
            self.add_work(selector)

    @rule(name=NAMES, suffix=st.sampled_from([".npy", ".zarr"]), is_blank=st.booleans())
    def create_or_replace_image(self, name, suffix, is_blank):
        image = Image(next(self.seeds), suffix, is_blank)
        self.write_image(self.clear_path(name, suffix), image)

    @precondition(lambda self: self.images_by_path)
    @rule(selector=SELECTORS, name=NAMES, operation=st.sampled_from(["rename", "move", "copy"]))
    def transfer_image(self, selector, name, operation):
        source = self.select_path(selector)
        image = self.images_by_path[source]
        if source == self.workspace.data / (name + image.suffix):
            return
        target = self.clear_path(name, image.suffix)
        if operation == "rename":
            source.rename(target)
            self.images_by_path[target] = self.images_by_path.pop(source)
            return
        (shutil.copytree if source.is_dir() else shutil.copy2)(source, target)
        if operation == "copy":
            self.copied_seeds.add(image.seed)
            self.images_by_path[target] = Image(image.seed, image.suffix, image.is_blank)
            return
        shutil.rmtree(source) if source.is_dir() else source.unlink()
        self.images_by_path[target] = self.images_by_path.pop(source)
        image.foreign_work_names.clear()
        # A running server may have seen both copies. Otherwise the move is unambiguous.
        if self.workspace.client or self.has_twin(image):
            self.mark_uncertain(image)

    @rule()
    def swap_directories(self):
        first, second, temporary = (self.workspace.data / name for name in ("d", "e", ".t"))
        for directory in (first, second):
            directory.mkdir(exist_ok=True)
        first.rename(temporary)
        second.rename(first)
        temporary.rename(second)
        self.images_by_path = {
            (second if path.parent == first else first) / path.name: image
            for path, image in self.images_by_path.items()
        }

    @precondition(lambda self: self.images_by_path)
    @rule(selector=SELECTORS)
    def delete_image(self, selector):
        path = self.select_path(selector)
        self.clear_path(f"{path.parent.name}/{path.stem}", path.suffix)

    @precondition(lambda self: self.images_by_path and self.workspace.client)
    @rule(selector=SELECTORS)
    def add_work(self, selector):
        path = self.select_path(selector)
        image, client = self.images_by_path[path], self.workspace.client
        self.workspace.scan_files()
        entry = self.workspace.find_image(f"{path.parent.name}/{path.name}")
        name = f"work {len(self.work_by_name)}"
        client.upload(
            np.full(entry.shape, len(self.work_by_name) + 1, "u1"), name, labels_of=entry.array_id
        )
        client.put_rois(entry.array_id, [bt.Roi({"point": {"x": 1, "y": 1}}, label=name)])
        image.work_names.add(name)
        image.array_id = entry.array_id
        self.work_by_name[name] = Work(image)

    @rule(is_running=st.booleans())
    def restart_or_stop_server(self, is_running):
        self.workspace.close()
        self.workspace.client = None
        if is_running:
            self.workspace.start_server()

    @invariant()
    def check_work(self):
        client = self.workspace.client
        if client is None:
            return
        self.workspace.scan_files()
        label_ids, annotation_count, attached_images = [], 0, {}
        for source in filter(lambda source: source.source_id != "scratch", client.sources()):
            image = self.images_by_path[Path(parse_file_url(source.url))]
            ids = [tensor.array_id for tensor in source.tensors if tensor.is_label_set]
            names = {array_id.rpartition("/")[2] for array_id in ids}
            assert names == {roi.label for roi in client.rois(source.source_id)}
            attached_images |= dict.fromkeys(names, (image, source.source_id))
            label_ids += ids
            annotation_count += len(names)
        for work in client.list_unattached_work():
            label_ids += work.upload_ids
            annotation_count += work.annotation_count
        assert len(label_ids) == annotation_count == len(self.work_by_name)
        for array_id in label_ids:
            assert np.asarray(client.open(array_id)).max() == int(array_id.split()[-1]) + 1
        for name, work in self.work_by_name.items():
            image, source_id = attached_images.get(name, (None, None))
            if work.is_certain:
                assert image is work.image and source_id == work.image.array_id, name
            elif image and image is not work.image:
                # Only a copy that has appeared since the image went can be taken for it.
                assert image.seed == work.image.seed and name not in image.foreign_work_names, name
            for other_image in self.images_by_path.values() if image else ():
                if other_image is not image:
                    other_image.foreign_work_names.add(name)


TestStoredWork = StoredWorkMachine.TestCase
TestStoredWork.settings = settings(max_examples=12, stateful_step_count=16)
