"""Conversion between ROI geometries and napari shapes."""

import numpy as np
import pytest

from napari_biotensor.formats.model import Tensor
from napari_biotensor.formats.readers.ome_rois import add_ome_rois
from napari_biotensor.layers.annotations.geometry import RoiShape, to_geometry, to_roi_shape
from napari_biotensor.protocol.roi_geometry import parse_geometry
from tests.support.annotations import GEOMETRIES


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=lambda geometry: next(iter(geometry)))
def test_geometry_round_trips_through_shape(geometry):
    converted = to_geometry(to_roi_shape(geometry))
    assert parse_geometry(converted) == parse_geometry(geometry)


@pytest.mark.parametrize(("shear", "geometry_type"), [(1e-5, "ellipse"), (0.5, "polygon")])
def test_sheared_ellipse_is_the_same_from_a_layer_and_from_ome_xml(shear, geometry_type):
    linear = np.array([[0.6, -0.8], [0.8, 0.6]]) @ [[1, shear], [0, 1]]
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (30, 10) @ linear.T
    geometry = to_geometry(RoiShape("ellipse", corners[:, ::-1] - 0.5))
    transform = {f"a{row}{column}": value for (row, column), value in np.ndenumerate(linear)}
    shape = {"radius_x": 30, "radius_y": 10, "transform": transform}
    document = {"images": [{}], "rois": [{"union": {"ellipses": [shape]}}]}
    (tensor,) = add_ome_rois([Tensor("", (), np.dtype("u1"), (), ())], document)
    assert list(geometry) == list(tensor.rois[0].geometry) == [geometry_type]
    vertices = to_roi_shape(geometry).vertices
    np.testing.assert_allclose(to_roi_shape(tensor.rois[0].geometry).vertices, vertices, atol=1e-4)
    if geometry_type == "polygon":
        unit_vectors = np.linalg.solve(linear, vertices[:, ::-1].T + 0.5).T / (30, 10)
        np.testing.assert_allclose(np.hypot(*unit_vectors.T), 1, atol=1e-5)
