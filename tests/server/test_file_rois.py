"""The read-only annotation sets in OME-TIFF and ImageJ files."""

import json

import numpy as np
import pytest
import tifffile
from roifile import ROI_TYPE, ImagejRoi

import napari_biotensor as bt
from napari_biotensor.client.annotations import count_rois_by_set

OME_ROIS = """<ROI ID="ROI:0" Name="cell 1"><Union>
<Rectangle ID="Shape:0" X="2" Y="4" Width="6" Height="2" TheZ="1" StrokeColor="-16776961"/>
<Rectangle ID="Shape:1" X="0" Y="0" Width="2" Height="1">
<Transform A00="0" A01="-1" A02="9" A10="1" A11="0" A12="0"/></Rectangle>
<Ellipse ID="Shape:2" X="5" Y="6" RadiusX="3" RadiusY="2"/>
<Polygon ID="Shape:3" Points="1,1 9,2 5,7"/>
<Label ID="Shape:4" X="1" Y="2" Text="007"/></Union></ROI></OME>"""


def make_rectangle(left, top, right, bottom):
    return {
        "rectangle": {"topLeft": {"x": left, "y": top}, "bottomRight": {"x": right, "y": bottom}}
    }


def test_ome_rois_are_a_read_only_set_in_pixel_centers(start_server, tmp_path):
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, np.zeros((2, 20, 20), "u1"), metadata={"axes": "ZYX"})
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace("</OME>", OME_ROIS))
    running = start_server(path)
    client, array_id = running.client, running.get_array_id()
    counts = count_rois_by_set(client.connection, [array_id.partition("/")[0]])
    assert (counts, client.rois(array_id)) == ({array_id: {"@ome": 5}}, [])
    text, polygon, rectangle, turned, ellipse = client.rois(array_id, "@ome")
    assert text.geometry == {"text": {"at": {"x": 0.5, "y": 1.5}, "text": "007"}}
    assert polygon.geometry["polygon"]["points"][1] == {"x": 8.5, "y": 1.5}
    assert (rectangle.geometry, rectangle.label) == (make_rectangle(1.5, 3.5, 7.5, 5.5), "cell 1")
    assert {rectangle.dim_labels[axis]: i for axis, i in rectangle.plane.items()} == {"Z": 1}
    assert json.loads(rectangle.props_json) == {"napari": {"edge_color": "#ff0000ff"}}
    assert turned.geometry["polygon"]["points"][2] == {"x": 7.5, "y": 1.5}
    assert ellipse.geometry["ellipse"]["center"] == {"x": 4.5, "y": 5.5}
    with pytest.raises(bt.InvalidRequestError, match="read-only"):
        client.put_rois(array_id, [rectangle])


def test_imagej_overlay_is_a_set_whose_damaged_entry_is_skipped(start_server, tmp_path):
    rectangle = ImagejRoi(
        roitype=ROI_TYPE.RECT, left=2, top=4, right=8, bottom=6, name="a", position=4
    )
    point = ImagejRoi.frompoints([[3, 5]], z=1)
    point.roitype = ROI_TYPE.POINT
    square = [0, 0, 0, 1, 9, 0, 1, 9, 9, 1, 0, 9, 4]
    hole = [0, 3, 3, 1, 6, 3, 1, 6, 6, 4]
    path_data = np.array(square + hole, "f4")
    ring = ImagejRoi(
        roitype=ROI_TYPE.RECT, multi_coordinates=path_data, shape_roi_size=len(path_data)
    )
    overlays = [rectangle.tobytes(), b"Iout" + bytes(9), point.tobytes(), ring.tobytes()]
    metadata = {"axes": "ZCYX", "Overlays": overlays}
    tifffile.imwrite(
        tmp_path / "a.tif", np.zeros((3, 2, 20, 20), "u1"), imagej=True, metadata=metadata
    )
    running = start_server(tmp_path / "a.tif")
    first, second, third = running.client.rois(running.get_array_id(), "@imagej")
    assert (first.geometry, first.label) == (make_rectangle(1.5, 3.5, 7.5, 5.5), "a")
    assert {first.dim_labels[axis]: i for axis, i in first.plane.items()} == {"Z": 1, "C": 1}
    assert second.geometry == {"point": {"x": 3, "y": 5}}
    assert {second.dim_labels[axis]: i for axis, i in second.plane.items()} == {"Z": 1}
    bt.write_geojson(tmp_path / "a.geojson", [third])
    (feature,) = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert list(map(len, feature["geometry"]["coordinates"])) == [5, 4]
