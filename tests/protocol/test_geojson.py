"""GeoJSON in QuPath's form."""

import gzip
import json
import stat
import sys
from pathlib import Path

import pytest

import napari_biotensor as bt
from napari_biotensor.protocol.geojson import reading
from tests.support.annotations import GEOMETRIES

SAMPLE = Path(__file__).parents[1] / "data" / "qupath.geojson"
POINT = {"type": "Point", "coordinates": [1, 2]}


def write_document(directory, document):
    (directory / "a.geojson").write_text(json.dumps(document))
    return directory / "a.geojson"


def test_classes_colors_measurements_and_planes_are_read_with_pixel_centers():
    holed, parts, rectangle, first, second, line = bt.read_geojson(SAMPLE)
    assert (holed.label, holed.plane) == ("Région 1", {"t": 0, "z": 0})
    assert json.loads(holed.props_json) == {
        "class": "Tumor",
        "Area µm^2": 575.5,
        "isLocked": True,
        "napari": {"edge_color": "#c80000"},
    }
    assert (parts.label, parts.plane) == ("Stroma: Positive", {"t": 1, "z": 2})
    corners = {"topLeft": {"x": -0.5, "y": -0.5}, "bottomRight": {"x": 3.5, "y": 1.5}}
    assert rectangle.geometry == {"rectangle": corners}
    assert [first.geometry, second.geometry] == [
        {"point": {"x": 3, "y": 4}},
        {"point": {"x": 6.75, "y": 7.5}},
    ]
    assert line.kind == "polyline"


@pytest.mark.parametrize("name", ["a.geojson", "a.geojson.gz"])
def test_written_file_has_the_holes_parts_and_properties_that_were_read(tmp_path, name):
    bt.write_geojson(tmp_path / name, bt.read_geojson(SAMPLE))
    assert bt.read_geojson(tmp_path / name) == bt.read_geojson(SAMPLE)
    content = (tmp_path / name).read_bytes()
    actual = json.loads(gzip.decompress(content) if name.endswith(".gz") else content)["features"]
    expected = json.loads(SAMPLE.read_bytes())["features"]
    assert [f["geometry"] for f in actual[:3]] == [f["geometry"] for f in expected[:3]]
    del expected[0]["properties"]["measurements"]["Ratio"]
    assert [actual[i]["properties"] for i in (0, 2)] == [expected[i]["properties"] for i in (0, 2)]


def test_ellipse_is_marked_unless_it_is_rotated(tmp_path):
    upright = {"ellipse": {"center": {"x": 30, "y": 40}, "radius": {"x": 9, "y": 4}}}
    bt.write_geojson(tmp_path / "a.geojson", [bt.Roi(upright), bt.Roi(GEOMETRIES[2])])
    first, second = bt.read_geojson(tmp_path / "a.geojson")
    assert (first.geometry, second.kind) == (upright, "polygon")


def test_former_properties_and_the_nucleus_of_a_cell_are_read(tmp_path):
    properties = {
        "object_type": "cell",
        "classification": {"name": "Tumor", "colorRGB": -3670016},
        "measurements": [{"name": "Area", "value": 2.5}, {"name": "Ratio", "value": float("nan")}],
    }
    feature = {"type": "Feature", "geometry": POINT, "nucleusGeometry": POINT}
    cell, nucleus = bt.read_geojson(
        write_document(tmp_path, [feature | {"properties": properties}])
    )
    shared = {"class": "Tumor", "napari": {"edge_color": "#c80000"}}
    assert json.loads(cell.props_json) == shared | {"objectType": "cell", "Area": 2.5}
    assert json.loads(nucleus.props_json) == shared | {"objectType": "nucleus"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_that_an_editor_saved_with_a_byte_order_mark_is_read(tmp_path, encoding):
    (tmp_path / "a.geojson").write_text(SAMPLE.read_text("utf-8"), encoding)
    assert bt.read_geojson(tmp_path / "a.geojson") == bt.read_geojson(SAMPLE)


@pytest.mark.parametrize(
    ("geometry", "cause"),
    [
        ({"type": "Circle"}, "'Circle' is not a type"),
        ({"type": "Point"}, "no entry 'coordinates'"),
        ({"type": "Point", "coordinates": [1, float("nan")]}, "two finite numbers"),
        ({"type": "Polygon", "coordinates": [[[0, 0], [1, 1]]]}, "at least 3"),
        (POINT | {"plane": {"z": 1.5}}, "whole number"),
    ],
)
def test_malformed_feature_is_named(tmp_path, geometry, cause):
    with pytest.raises(bt.ReadError, match=f"Feature 2 of a.geojson .*{cause}"):
        bt.read_geojson(write_document(tmp_path, [POINT, geometry]))


@pytest.mark.parametrize("convert", [float, str])
def test_numbers_that_another_program_rewrote_are_read(tmp_path, convert):
    document = json.loads(SAMPLE.read_bytes(), parse_int=convert, parse_float=convert)
    assert bt.read_geojson(write_document(tmp_path, document)) == bt.read_geojson(SAMPLE)


def test_plane_on_an_unnamed_axis_is_refused_and_the_file_is_kept(tmp_path):
    path = write_document(tmp_path, POINT)
    with pytest.raises(bt.InvalidRequestError, match="name the axes"):
        bt.write_geojson(path, [bt.Roi(GEOMETRIES[0], plane={1: 3})])
    assert json.loads(path.read_text()) == POINT


def test_properties_with_nan_keep_their_other_values(tmp_path):
    props_json = json.dumps({"class": "Tumor", "area": 2.5, "ratio": float("nan")})
    bt.write_geojson(tmp_path / "a.geojson", [bt.Roi(GEOMETRIES[0], props_json=props_json)])
    (roi,) = bt.read_geojson(tmp_path / "a.geojson")
    assert json.loads(roi.props_json) == {"class": "Tumor", "area": 2.5}


@pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX permissions and links")
def test_replaced_file_keeps_its_permissions_and_its_symbolic_link(tmp_path):
    target, link = write_document(tmp_path, []), tmp_path / "link.geojson"
    target.chmod(0o600)
    link.symlink_to(target)
    for count, path in enumerate([target, link], 1):
        bt.write_geojson(path, [bt.Roi(GEOMETRIES[0])] * count)
        assert stat.S_IMODE(target.stat().st_mode) == 0o600
        assert len(bt.read_geojson(target)) == count


@pytest.mark.parametrize("name", ["a.geojson", "a.geojson.gz"])
def test_file_above_the_size_limit_is_refused(tmp_path, monkeypatch, name):
    bt.write_geojson(tmp_path / name, [bt.Roi(GEOMETRIES[0])] * 100)
    monkeypatch.setattr(reading, "_MAX_FILE_BYTES", 1000)
    with pytest.raises(bt.ReadError, match="larger than"):
        bt.read_geojson(tmp_path / name)


def test_plane_index_that_overflows_is_reported_as_a_malformed_feature(tmp_path):
    with pytest.raises(bt.ReadError, match="Feature 1"):
        bt.read_geojson(write_document(tmp_path, POINT | {"plane": {"z": 10**400}}))


def test_children_and_collections_under_a_root_without_geometry_are_read(tmp_path):
    collection = {"type": "GeometryCollection", "geometries": [POINT, POINT]}
    child = {"type": "Feature", "geometry": collection, "properties": {"classification": "Tumor"}}
    root = {"type": "Feature", "geometry": None, "properties": {"childObjects": [child]}}
    rois = bt.read_geojson(write_document(tmp_path, root))
    expected = ("Tumor", {"point": {"x": 0.5, "y": 1.5}})
    assert [(roi.label, roi.geometry) for roi in rois] == [expected] * 2


def test_rotated_rectangle_is_not_replaced_by_its_bounds(tmp_path):
    ring = [[1, 0], [2, 1], [1, 2], [0, 1], [1, 0]]
    (roi,) = bt.read_geojson(write_document(tmp_path, {"type": "Polygon", "coordinates": [ring]}))
    vertices = [[point["x"] + 0.5, point["y"] + 0.5] for point in roi.geometry["polygon"]["points"]]
    assert sorted(vertices) == sorted(ring[:4])
