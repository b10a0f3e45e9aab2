"""Random virtual tensors against their assembly with NumPy, at every level."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_biotensor.core.grid import make_full_box
from napari_biotensor.core.transform import Transform
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.model import StoredLevel, Tensor
from napari_biotensor.formats.virtual import assembly
from napari_biotensor.formats.virtual.composition import MemberImage, stack_images, tile_images
from tests.support import images
from tests.support.reference import downsample_reference


@st.composite
def draw_members(draw):
    """Return the axes, and for each member its arrays by factor. Their values are unrelated."""
    axes = draw(st.sampled_from(["yx", "zyx", "tcyx", "yxs"]))
    dtype = draw(st.sampled_from(["u1", ">u2", "i4", "f4"]))
    members = []
    for seed in range(draw(st.integers(1, 5))):
        sizes = {"c": 2, "s": 3, "t": draw(st.integers(1, 2)), "z": draw(st.integers(1, 3))}
        plane_shape = draw(st.tuples(st.integers(16, 40), st.integers(16, 40)))
        rounding = draw(st.sampled_from([np.floor, np.ceil]))
        arrays = {}
        for factor in draw(st.sampled_from([[1], [1, 2], [1, 2, 4], [1, 4], [1, 3]])):
            sizes["y"], sizes["x"] = rounding(np.divide(plane_shape, factor)).astype(int).tolist()
            arrays[factor] = images.make_noise([sizes[a] for a in axes], dtype, 10 * seed + factor)
        members.append(arrays)
    return axes, members


def get_factors(axes, factor):
    return tuple(factor if axis in "yx" else 1 for axis in axes)


def make_image(axes, arrays):
    levels = tuple(
        StoredLevel(
            a.shape, a.shape, a.__getitem__, factors=tuple(map(float, get_factors(axes, f)))
        )
        for f, a in arrays.items()
    )
    tensor = Tensor("", tuple(axes), arrays[1].dtype, levels, ("file",))
    return MemberImage(tensor, Transform.from_axes(axes), ())


def reduce_member(axes, arrays, factor, method):
    stored_factor = max(f for f in arrays if factor % f == 0)
    steps = get_factors(axes, factor // stored_factor)
    pixels = downsample_reference(arrays[stored_factor], steps, method)
    shape = np.ceil(np.divide(arrays[1].shape, get_factors(axes, factor))).astype(int)
    return np.pad(pixels, [(0, count) for count in shape - pixels.shape], "edge")


def paste_pixels(canvas, pixels, corner):
    target = canvas[tuple(slice(c, c + size) for c, size in zip(corner, pixels.shape, strict=True))]
    target[...] = pixels[tuple(map(slice, target.shape))]


def draw_box(shape, data):
    starts = [data.draw(st.integers(0, size - 1)) for size in shape]
    return tuple(
        slice(a, data.draw(st.integers(a + 1, n))) for a, n in zip(starts, shape, strict=True)
    )


def assert_level_equals(level, expected, data):
    for box in make_full_box(level.shape), draw_box(level.shape, data):
        np.testing.assert_allclose(level.read_box(box), expected[box], 1e-6)


@settings(max_examples=150)
@given(draw_members(), st.booleans(), st.data())
def test_tiled_tensor_equals_numpy_assembly(monkeypatch, case, is_label_set, data):
    monkeypatch.setattr(assembly, "_MAX_COARSEST_SIDE", 6)
    monkeypatch.setattr(assembly, "_MAX_READ_SIDE", 12)
    axes, members = case
    corners = [data.draw(st.tuples(st.integers(0, 60), st.integers(0, 60))) for _ in members]
    tiles = [make_image(axes, arrays) for arrays in members]
    plane_shape = np.add(corners, [tile.plane_shape for tile in tiles]).max(axis=0).tolist()
    metadata = {"image-label": {}} if is_label_set else {}
    tensor = tile_images("", tiles, corners, plane_shape, tiles[0].transform, metadata)
    assert max(tensor.levels[-1].shape) <= 6
    for level in tensor.levels:
        factor = int(max(level.factors))
        expected = np.zeros(
            np.ceil(np.divide(tensor.shape, level.factors)).astype(int), tensor.dtype
        )
        for arrays, corner in zip(members, corners, strict=True):
            start = dict(
                zip("yx", np.floor(np.divide(corner, factor) + 0.5).astype(int), strict=True)
            )
            pixels = reduce_member(axes, arrays, factor, "nearest" if is_label_set else "area")
            paste_pixels(expected, pixels, [start.get(axis, 0) for axis in axes])
        assert_level_equals(level, expected, data)


@settings(max_examples=60)
@given(draw_members(), st.data())
def test_stacked_tensor_equals_numpy_assembly(case, data):
    axes, members = case
    tensor = stack_images("", [make_image(axes, arrays) for arrays in members], "position")
    assert [int(max(level.factors)) for level in tensor.levels] == list(members[0])
    for level in tensor.levels:
        expected = np.zeros(level.shape, tensor.dtype)
        is_absent = np.ones(level.shape, bool)
        boxes = [make_full_box(level.shape), draw_box(level.shape, data)]
        for index, arrays in enumerate(members):
            pixels = reduce_member(axes, arrays, int(max(level.factors)), "area")
            paste_pixels(expected[index], pixels, [0] * len(axes))
            stack_shape = pixels.shape[: axes.index("y")]
            planes_box = make_full_box(stack_shape + level.shape[1 + len(stack_shape) :])
            boxes.append((slice(index, index + 1), *planes_box))
            is_absent[boxes[-1]] = False
        for box in boxes:
            if is_absent[box].any():
                with pytest.raises(ReadError, match="never acquired"):
                    level.read_box(box)
            else:
                np.testing.assert_allclose(level.read_box(box), expected[box], 1e-6)


def test_absent_plane_of_one_tile_is_a_flagged_gap():
    def refuse_second_plane(box):
        assert box[0].stop <= 1
        return np.ones((1, 4, 4), "u1")[box]

    complete = make_image("tyx", {1: np.full((2, 4, 4), 2, "u1")})
    mask = np.array([False, True]).reshape(2, 1, 1)
    level = replace(complete.tensor.levels[0], read_box=refuse_second_plane, absent_planes=mask)
    stopped = complete._replace(tensor=replace(complete.tensor, levels=(level,)))
    tensor = tile_images("", [complete, stopped], [(0, 0), (0, 4)], (4, 8), complete.transform, {})
    pixels = tensor.levels[0].read_box(np.s_[0:2, 0:4, 0:8])
    assert pixels[:, 0, ::4].tolist() == [[2, 1], [2, 0]]
    assert tensor.levels[0].absent_planes.ravel().tolist() == [False, True]
