"""Patterns from file names as microscopes write them."""

from itertools import product

import pytest

import napari_biotensor as bt
from napari_biotensor.protocol.series.listing import list_series
from napari_biotensor.protocol.series.pattern import parse_pattern
from napari_biotensor.protocol.series.proposal import describe_selection, propose_pattern

GRID = list(product((1, 2, 10), (1, 2)))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([f"img_t{t:03}_z{z:03}_c1.tif" for t, z in GRID], "img_t{t}_z{z}_c1.tif"),
        ([f"exp2xy{p}c{c}.tif" for p, c in GRID], "exp2xy{position}c{c}.tif"),
        ([f"img_channel00{c}_time{t}.tif" for t, c in GRID], "img_channel{c}_time{t}.tif"),
        ([f"a_w{c}_t{t}.TIF" for c in ("1DAPI", "2Cy5") for t in (1, 2)], "a_{c}_t{t}.TIF"),
        ([f"s_{w}_s{s}.tif" for w in ("A01", "B02") for s in (1, 2)], "s_{well}_s{position}.tif"),
        ([f"{i:04}_t{t}_z{z}.tif" for i, (t, z) in enumerate(GRID)], "*_t{t}_z{z}.tif"),
        (["Kern {é} 1.png", "Kern {é} 2.png", "overview.tif"], "Kern {{é}} {index}.png"),
    ],
)
def test_proposal_names_the_axes_and_matches_its_files(names, expected):
    assert propose_pattern(names) == expected
    listing = list_series(parse_pattern(expected), names)
    assert set(listing.list_names()) == set(names) - {"overview.tif"}


@pytest.mark.parametrize(
    ("label", "numbers", "expected"),
    [
        ("t", [10, 9, 12], ["9", "10", "11", "12"]),
        ("t", [0, 5, 15], ["0", "5", "10", "15"]),
        ("t", [0, 1003, 2001], ["0", "1003", "2001"]),
        ("c", [561, 405, 488, 640], ["405", "488", "561", "640"]),
    ],
)
def test_numbers_sort_as_numbers_and_keep_their_gaps(label, numbers, expected):
    listing = list_series(parse_pattern(f"{{{label}:03d}}.tif"), [f"{n}.tif" for n in numbers])
    assert [listing.get_name((i,)) for i in range(len(expected))] == [f"{n}.tif" for n in expected]


@pytest.mark.parametrize("indices", [range(6), [0, 1, 2, 3], [0, 3], [0, 6, 7]])
def test_selection_matches_exactly_its_files(indices):
    names = [*(f"t{t}_z{z}.tif" for t, z in GRID), "a, {b}..c 100%.tif", "x[1]:!.tif"]
    selected = {names[index] for index in indices}
    pattern = parse_pattern(describe_selection(selected, names))
    assert set(list_series(pattern, names).list_names()) == selected


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("t{t_z{z}.tif", "braces"),
        ("t{t}{z}.tif", "no text between"),
        ("t{t}_z{T}.tif", "twice"),
        ("t{y}_z{x}.tif", "axes of the pixels"),
        ("t{t}_z*.tif", "t1_z1.tif and t1_z2.tif have the same position"),
        ("{t}.png", "No file matches"),
    ],
)
def test_invalid_pattern_names_its_cause(pattern, message):
    with pytest.raises(bt.BiotensorError, match=message):
        list_series(parse_pattern(pattern), [f"t{t}_z{z}.tif" for t, z in GRID])
