"""Contract tests that every format reader must pass."""

import gc
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import psutil
import pytest

import napari_biotensor as bt
from napari_biotensor.core import grid
from napari_biotensor.formats import registry
from napari_biotensor.formats.error_translation import translate_read_errors
from napari_biotensor.formats.io.handle_pool import close_idle_handles
from tests.formats import helpers
from tests.formats.cases import CASES
from tests.formats.helpers import assert_array_equal, to_approx
from tests.support import servers
from tests.support.images import make_noise

VOLUME = make_noise((5, 40, 48))
STORE_SUFFIXES = (".zarr", ".n5")
FILE_CASES = [
    case for case in CASES if case.suffix not in STORE_SUFFIXES and case.is_self_contained
]
LINKED_CASES = [case for case in CASES if not case.is_self_contained]
SPECIAL_CHARACTERS = " Zoë's #1 100%25 🔬"


def parametrize_cases(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def iter_corruptions(content):
    """Yield the name and the bytes of each corrupt variant of `content`."""
    yield "empty", b""
    yield "text", b"This is plain text, despite its file suffix.\n" * 60
    yield "prefix", content[:20]
    yield "half", content[: len(content) * 45 // 100]


def get_valid_path(directory, case):
    # The "=" makes this name distinguishable by prefix from the names of the copies.
    return directory / case.name / f"{case.name}={case.suffix}"


@pytest.fixture(scope="module")
def served_cases(tmp_path_factory):
    """Yield a server, the expected pixels by case name, and the served directory.

    Each case has a valid file, a copy with special characters in its name, and corrupt copies.
    """
    directory = tmp_path_factory.mktemp("formats").resolve()
    expected = {}
    for case in CASES:
        path = get_valid_path(directory, case)
        path.parent.mkdir()
        expected[case.name] = case.write_file(path, VOLUME)
        if not case.is_self_contained:
            other_directory = directory / f"{case.name} again"
            other_directory.mkdir()
            case.write_file(
                other_directory / f"{case.name}{SPECIAL_CHARACTERS}{case.suffix}", VOLUME
            )
            continue
        # The content of each copy by name, with None for unchanged content.
        copies = {f"{case.name}{SPECIAL_CHARACTERS}{case.suffix.upper()}": None}
        if path.is_file():
            for corruption, content in iter_corruptions(path.read_bytes()):
                copies[f"{case.name} {corruption}{case.suffix}"] = content
        copy = shutil.copytree if path.is_dir() else shutil.copy
        for name, content in copies.items():
            copy_path = path.with_name(name)
            copy(path, copy_path)
            if content is not None:
                copy_path.write_bytes(content)
            for shard in path.parent.glob(f"{path.stem}.data-*"):
                shutil.copy(shard, copy_path.with_suffix(shard.suffix))
    with servers.run_server(directory, state_directory=tmp_path_factory.mktemp("state")) as server:
        yield server, expected, directory


@parametrize_cases(CASES)
@pytest.mark.parametrize("name", ["=", SPECIAL_CHARACTERS], ids=["ASCII name", "special name"])
def test_served_pixels_axes_and_calibration_match_file(served_cases, case, name):
    server, expected, _ = served_cases
    image = helpers.get_single_image(server, case.name + name)
    assert_array_equal(image.pixels, expected[case.name])
    assert image.labels == case.expected_labels
    assert image.pixel_sizes == to_approx(case.expected_sizes)


@parametrize_cases(CASES)
def test_concurrent_reads_of_random_boxes_are_correct(served_cases, case):
    _, expected, directory = served_cases
    path = str(get_valid_path(directory, case))
    pixels = expected[case.name]
    level = registry.open_dataset(registry.detect_format(path), path).tensors[0].levels[0]
    rng = np.random.default_rng(1)

    def make_random_slice(size):
        return slice(*sorted(rng.choice(size + 1, 2, replace=False).tolist()))

    boxes = [tuple(map(make_random_slice, pixels.shape)) for _ in range(24)]
    with ThreadPoolExecutor(6) as executor:
        for box, actual in zip(boxes, executor.map(level.read_box, boxes), strict=True):
            np.testing.assert_array_equal(actual, pixels[box])


@parametrize_cases(FILE_CASES)
@pytest.mark.parametrize("corruption", ["empty", "text", "prefix", "half"])
def test_corrupt_file_gives_one_line_error(served_cases, case, corruption):
    server, _, _ = served_cases
    source = helpers.get_single_source(server, f"{case.name} {corruption}")
    message = source.error
    if message is None:  # Only pixel data is missing, which a scan does not read.
        assert corruption == "half"
        with pytest.raises(bt.ReadError) as caught:
            np.asarray(server.client.open(source.tensors[0].array_id))
        message = str(caught.value)
    else:
        assert source.name in message
    assert message.endswith(".") and "\n" not in message and "Traceback" not in message


@parametrize_cases(LINKED_CASES)
@pytest.mark.parametrize("corruption", ["text", "prefix", "half"])
def test_corrupt_file_of_a_linked_dataset_is_an_error(tmp_path, case, corruption):
    path = tmp_path / f"a{case.suffix}"
    case.write_file(path, VOLUME)
    file_format = registry.detect_format(str(path))
    largest_file = max(filter(os.path.isfile, tmp_path.rglob("*")), key=os.path.getsize)
    largest_file.write_bytes(dict(iter_corruptions(largest_file.read_bytes()))[corruption])
    with pytest.raises(bt.ReadError), translate_read_errors(str(path)):
        tensor = registry.open_dataset(file_format, str(path)).tensors[0]
        tensor.levels[0].read_box(grid.make_full_box(tensor.shape))


@pytest.mark.skipif(sys.platform == "win32", reason="listing open files is unreliable on Windows")
def test_no_file_handle_leaks_after_successful_or_failed_reads(served_cases):
    _, _, directory = served_cases
    copy_directory = shutil.copytree(directory, directory.with_name(directory.name + "-unwatched"))
    # Retain the errors and datasets, so that finalizers cannot close a leaked handle.
    errors, datasets = [], []
    gc.disable()
    try:
        for path in map(str, copy_directory.glob("*/*")):
            try:
                if file_format := registry.detect_format(path):
                    datasets.append(registry.open_dataset(file_format, path))
                    tensor = datasets[-1].tensors[0]
                    tensor.levels[0].read_box(grid.make_full_box(tensor.shape))
            except Exception as error:  # noqa: BLE001  Its traceback references the open objects.
                errors.append(error)
        close_idle_handles()
        open_paths = [file.path for file in psutil.Process().open_files()]
    finally:
        gc.enable()
    assert len(errors) == 4 * len(FILE_CASES)
    assert [path for path in open_paths if str(copy_directory) in path] == []


MEASUREMENT_SCRIPT = """
import sys, psutil
from napari_biotensor.formats import registry

def get_bytes_read():
    return psutil.Process().io_counters().read_chars

for path in sys.argv[1:]:
    for _ in range(2):  # The first iteration includes importing the libraries.
        before_open = get_bytes_read()
        tensor = registry.open_dataset(registry.detect_format(path), path).tensors[0]
        after_open = get_bytes_read()
        box = [slice(size - 1, size) for size in tensor.shape[:-2]]
        tensor.levels[0].read_box((*box, *(slice(0, min(size, 8)) for size in tensor.shape[-2:])))
    imported = sorted(set(LIBRARIES) & set(sys.modules))
    print(after_open - before_open, get_bytes_read() - after_open, *imported)
"""
# These formats store their pixels in separate files.
MULTI_FILE_SUFFIXES = (*STORE_SUFFIXES, ".index", ".xml", ".oif", ".hdr")
LIBRARIES = {
    "tifffile", "tensorstore", "pylibCZIrw", "nd2", "liffile", "h5py", "nibabel", "mrcfile",
    "pydicom", "onnx", "google_crc32c", "tensorflow", "zarr", "nrrd", "oiffile", "mrc",
}  # fmt: skip


class ReadMeasurement(NamedTuple):
    """The I/O of opening one dataset and reading a small box from it."""

    dataset_bytes: int
    open_bytes: int
    box_bytes: int
    # The members of `LIBRARIES` that were imported for this case or an earlier one.
    imported_libraries: set[str]


@pytest.fixture(scope="module")
def measurements(tmp_path_factory):
    """Return a `ReadMeasurement` per case name, from a subprocess that does no other I/O."""
    if sys.platform != "linux":
        pytest.skip("only Linux counts the bytes that a process reads")
    directory = tmp_path_factory.mktemp("large")
    volume = make_noise((12, 256, 256), max_value=60000)
    cases = sorted(CASES, key=lambda case: case.name != "npy")
    paths = [get_valid_path(directory, case) for case in cases]
    for case, path in zip(cases, paths, strict=True):
        path.parent.mkdir()
        case.write_file(path, volume if case.is_seekable else volume.reshape(3, 512, 512))
    script = f"LIBRARIES = {LIBRARIES}\n{MEASUREMENT_SCRIPT}"
    lines = subprocess.check_output([sys.executable, "-c", script, *paths], text=True).splitlines()
    results = {}
    for case, path, line in zip(cases, paths, lines, strict=True):
        size = volume.nbytes if case.suffix in MULTI_FILE_SUFFIXES else os.path.getsize(path)
        open_bytes, box_bytes, *libraries = line.split()
        results[case.name] = ReadMeasurement(size, int(open_bytes), int(box_bytes), set(libraries))
    return results


@parametrize_cases(CASES)
def test_open_and_small_box_each_read_under_a_quarter_of_dataset(measurements, case):
    measurement = measurements[case.name]
    assert measurement.open_bytes < measurement.dataset_bytes / 4
    if case.is_seekable or case.suffix in (".svs", ".ndpi", ".dcm"):
        assert measurement.box_bytes < measurement.dataset_bytes / 4


def test_reader_libraries_are_imported_lazily(measurements):
    # "npy" is measured first, and "tensorflow" last.
    assert measurements["npy"].imported_libraries == set()
    assert measurements["tensorflow"].imported_libraries == LIBRARIES - {"tensorflow"}
