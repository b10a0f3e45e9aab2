"""The transforms and versions of OME-Zarr."""

import numpy as np
import pytest
import zarr

from tests.formats.factories.containers import write_ome_zarr_06
from tests.formats.helpers import open_dataset
from tests.support.images import make_noise

PIXELS = make_noise((2, 6, 7))
SHIFT = {"type": "translation", "translation": [0, 10, 20]}
BY_DIMENSION = [
    {"transformation": {"type": "identity"}, "inputAxes": [0], "outputAxes": [0]},
    {
        "transformation": {"type": "scale", "scale": [2, 3]},
        "inputAxes": [1, 2],
        "outputAxes": [1, 2],
    },
]


@pytest.mark.parametrize(
    ("to_world", "expected"),
    [
        (None, [2, 1.5]),
        ({"type": "mapAxis", "mapAxis": [0, 2, 1]}, [1.5, 2]),
        ({"type": "rotation", "rotation": [[1, 0, 0], [0, 0, -1], [0, 1, 0]]}, [-1.5, 2]),
        (
            {
                "type": "sequence",
                "transformations": [SHIFT, {"type": "scale", "scale": [1, -1, 2]}],
            },
            [-12, 43],
        ),
        ({"type": "bijection", "forward": SHIFT, "inverse": {}}, [12, 21.5]),
        ({"type": "byDimension", "transformations": BY_DIMENSION}, [4, 4.5]),
    ],
)
def test_version_06_transform_positions_a_pixel(data_directory, serve_image, to_world, expected):
    write_ome_zarr_06(data_directory / "a.zarr", PIXELS, "cyx", [1, 0.5, 0.25], to_world)
    image = serve_image()
    assert (image.labels, image.info.physical_unit) == ("c y x", ("", "micrometer", "micrometer"))
    position = image.transform.matrix @ [0, 4, 6] + image.transform.offset
    np.testing.assert_allclose(position[1:], expected)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"version": "0.7"}, "version 0.7"),
        ({"to_world": {"type": "displacements", "path": "field"}}, "'displacements'"),
        ({"to_world": {"type": "mapAxis", "mapAxis": [1, 0, 2]}}, "mixes the axes c, y"),
        ({"to_world": {"type": "affine", "affine": [[1, 0, 0, 0]] * 3}}, "cannot be inverted"),
        ({"to_world": {"type": "affine", "affine": [[1, 0, 0, 0]] * 2}}, "removes an axis"),
    ],
)
def test_unsupported_version_or_transform_is_refused_by_name(
    data_directory, get_source_error, options, name
):
    write_ome_zarr_06(data_directory / "a.zarr", PIXELS, "cyx", [1, 1, 1], **options)
    assert name in get_source_error()


def test_scene_positions_its_images_through_each_other(data_directory, serve_images):
    def make_link(transform, source, target):
        ends = (
            {"path": end, "name": "own"} if end else {"name": "stage"} for end in (source, target)
        )
        return transform | dict(zip(("input", "output"), ends, strict=True))

    group = zarr.open_group(data_directory / "a.zarr", mode="w", zarr_format=3)
    for name in "abcd":
        write_ome_zarr_06(data_directory / "a.zarr" / name, PIXELS, "zyx", [1, 0.5, 0.25])
    axes = [{"name": name, "type": "space", "unit": "millimeter"} for name in "zyx"]
    links = [
        make_link({"type": "scale", "scale": [0.001] * 3}, "a", ""),
        make_link(SHIFT, "b", "a"),
        make_link(SHIFT, "a", "c"),
        make_link({"type": "displacements", "path": "field"}, "d", "a"),
    ]
    scene = {
        "coordinateSystems": [{"name": "stage", "axes": axes}],
        "coordinateTransformations": links,
    }
    group.attrs["ome"] = {"version": "0.6", "scene": scene}
    images = serve_images()
    for name, offset in {"a": [0, 0], "b": [10, 20], "c": [-10, -20], "d": [0, 0]}.items():
        transform = images[name].transform.to_standard_units()
        np.testing.assert_allclose(transform.offset[1:], offset)
        np.testing.assert_allclose(transform.matrix, np.diag([1, 0.5, 0.25]))
    assert list(images["d"].info.metadata["not_served"]) == ["the position of d in the scene"]


@pytest.mark.parametrize("label_end", ["input", "output"])
def test_label_set_follows_its_image_into_the_world(tmp_path, label_end):
    path, to_world = tmp_path / "a.zarr", {"type": "scale", "scale": [1, -1, 2]}
    write_ome_zarr_06(path, PIXELS, "zyx", [1, 0.5, 0.25], to_world)
    zarr.open_group(path / "labels", mode="w").attrs["ome"] = {"labels": ["cells"]}
    write_ome_zarr_06(path / "labels" / "cells", PIXELS, "zyx", [1, 0.5, 0.25])
    group = zarr.open_group(path)
    attributes = group.attrs["ome"]
    ends = {"input": {"name": "own"}, "output": {"name": "own"}}
    ends[label_end]["path"] = "labels/cells"
    attributes["multiscales"][0]["coordinateTransformations"].append(SHIFT | ends)
    group.attrs["ome"] = attributes
    dataset = open_dataset(path)
    image, label_set = map(dataset.get_transform, dataset.tensors)
    np.testing.assert_allclose(label_set.matrix, image.matrix)
    sign = 1 if label_end == "input" else -1
    np.testing.assert_allclose(label_set.offset, [0, -10 * sign, 40 * sign])
