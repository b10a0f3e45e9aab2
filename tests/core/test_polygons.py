"""Regions with holes and several parts, as one outline."""

import numpy as np
import pytest
from skimage import measure

from napari_biotensor.core import polygons


def trace_rings(mask):
    contours = measure.find_contours(np.pad(mask, 1), 0.5)
    return [[(x - 1, y - 1) for y, x in contour[:-1].tolist()] for contour in contours]


@pytest.mark.parametrize("seed", range(20))
def test_outline_of_a_random_mask_has_its_area_and_splits_into_its_parts(seed):
    mask = np.random.default_rng(seed).random((14, 14)) < 0.7
    parts = polygons.group_rings(trace_rings(mask))
    assert len(parts) == measure.label(mask, connectivity=1).max()
    outline = polygons.join_rings(parts)
    signed_areas = [
        abs(polygons.compute_area(ring)) * (-1 if index else 1)
        for part in parts
        for index, ring in enumerate(part)
    ]
    assert polygons.compute_area(outline) == pytest.approx(sum(signed_areas))

    def to_sets(some_parts):
        return {(frozenset(part[0]), frozenset(map(frozenset, part[1:]))) for part in some_parts}

    assert to_sets(polygons.split_outline(outline)) == to_sets(parts)


def test_hole_that_touches_its_outer_ring_stays_a_hole():
    part = [[(0, 0), (9, 0), (9, 9), (0, 9)], [(0, 0), (2, 5), (5, 2)]]
    (result,) = polygons.split_outline(polygons.join_rings([part]))
    assert list(map(set, result)) == list(map(set, part))
