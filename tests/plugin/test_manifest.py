"""The plugin manifest, `napari.yaml`."""

from fnmatch import fnmatch

from npe2 import PluginManifest

from napari_biotensor.formats.registry import FORMATS


def test_manifest_entry_points_are_importable():
    PluginManifest.from_distribution("napari-biotensor").validate_imports()


def test_reader_claims_every_microscopy_suffix_and_no_plain_picture():
    (reader,) = PluginManifest.from_distribution("napari-biotensor").contributions.readers
    unclaimed_names = {
        file_format.name
        for file_format in FORMATS
        for suffix in file_format.suffixes
        if not any(fnmatch(f"a{suffix}", pattern) for pattern in reader.filename_patterns)
    }
    assert unclaimed_names == {"npy", "picture", "pillow", "unsupported", "onnx", "tensorflow"}
