"""Mosaics of the formats that have stage positions."""

from xml.etree.ElementTree import SubElement

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import napari_biotensor as bt
from tests.formats.factories import containers, microscopes, vendors
from tests.support import images

SCENE = images.make_noise((52, 70)) + 1
# The tiles of 32 × 40 pixels overlap, and leave the lower right corner empty.
CORNERS = [(0, 0), (0, 30), (20, 0)]
TILES = np.stack([SCENE[y : y + 32, x : x + 40] for y, x in CORNERS])
EXPECTED = SCENE.copy()
EXPECTED[32:, 40:] = 0


def write_ome_tiff(path, tiles=TILES):
    with tifffile.TiffWriter(path := path / "a.ome.tif", ome=True) as writer:
        for tile, (y, x) in zip(tiles, CORNERS, strict=True):
            plane = {"PositionY": 100 + y / 2, "PositionX": x / 2 - 7}
            plane |= {"PositionYUnit": "µm", "PositionXUnit": "µm"}
            sizes = {"PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5}
            writer.write(tile, metadata={"Plane": {k: [v] for k, v in plane.items()}, **sizes})
    return path, "mosaic"


def write_czi(path):
    options = ({"scene": index, "location": corner[::-1]} for index, corner in enumerate(CORNERS))
    return vendors.write_czi(
        path / "a.czi", list(zip(TILES, options, strict=True)), scale_x=1e-6, scale_y=1e-6
    ), "mosaic"


def write_lif(path):
    element, content = vendors.make_lif_series("scan", TILES, "myx", {"y": 1e-6, "x": 1e-6})
    scan = SubElement(element.find("Data/Image"), "Attachment", Name="TileScanInfo")
    for y, x in CORNERS:
        SubElement(scan, "Tile", PosY=str(0.01 + y * 1e-6), PosX=str(x * 1e-6))
    vendors.write_lif(path / "a.lif", (element, content))
    return path / "a.lif", "scan mosaic"


def write_ndtiff_grid(path):
    planes = [
        ({"row": y // 20, "column": x // 30}, t) for t, (y, x) in zip(TILES, CORNERS, strict=True)
    ]
    path /= "a_NDTiffStack.tif"
    microscopes.write_ndtiff(path, planes, GridPixelOverlapY=12, GridPixelOverlapX=10)
    return path, "0 mosaic"


def write_ndtiff_positions(path):
    planes = [({"position": index}, tile) for index, tile in enumerate(TILES)]
    # The camera is turned by a quarter.
    metadata = [
        {"XPosition_um_Intended": -2 * y, "YPosition_um_Intended": 2 * x} for y, x in CORNERS
    ]
    path /= "a_NDTiffStack.tif"
    microscopes.write_ndtiff(path, planes, metadata, AffineTransform="0_2_-2_0")
    return path, "mosaic"


WRITERS = [write_ome_tiff, write_czi, write_lif, write_ndtiff_grid, write_ndtiff_positions]


@pytest.fixture(scope="module")
def pixels_by_writer(tmp_path_factory):
    """The mosaic of each format, read in one run of the bundled server."""
    mosaics = {}
    for write_file in WRITERS:
        path, name = write_file(tmp_path_factory.mktemp("tiles"))
        mosaics[write_file] = np.asarray(bt.open(path, image=name))
    return mosaics


@pytest.mark.filterwarnings("ignore::napari_biotensor.AbsentPlaneWarning")
@pytest.mark.parametrize("write_file", WRITERS)
def test_tiles_reassemble_their_scene(pixels_by_writer, write_file):
    assert_array_equal(np.squeeze(pixels_by_writer[write_file]), EXPECTED)


def test_last_tile_wins_and_positions_have_a_slider(tmp_path, start_server):
    tiles = np.broadcast_to(np.array([10, 20, 30], "u2")[:, None, None], TILES.shape)
    client = start_server(write_ome_tiff(tmp_path, tiles)[0]).client
    mosaic, positions = client.sources("a.ome")[0].virtual_tensors
    pixels = np.squeeze(client.open(mosaic.array_id).compute())
    assert pixels[[0, 0, 25], [0, 35, 35]].tolist() == [10, 20, 30]
    assert np.unique(pixels).tolist() == [0, 10, 20, 30]
    assert positions.dim_labels[0] == "position"
    assert_array_equal(np.squeeze(client.open(positions.array_id)), tiles)


@pytest.fixture(scope="module")
def positions_url(tmp_path_factory):
    """The address of a server of "a.nd2" and "a.xml", each of which has `TILES` as images."""
    directory = tmp_path_factory.mktemp("positions")
    loops = [vendors.make_position_loop("abc")]
    vendors.write_nd2(directory / "a.nd2", TILES[..., None], loops, pixel_size=2)
    views = {(0, index): [tile[None]] for index, tile in enumerate(TILES)}
    affines = {(0, i): np.column_stack([np.eye(3), [50 * i, 3 * i, 0]]) for i in range(3)}
    containers.write_bigdataviewer(
        directory / "a.xml", views, (1, 1, 1), affines=affines, attribute="tile"
    )
    with bt.serve(directory) as server:
        yield server.url


@pytest.mark.parametrize("name", ["a.nd2", "a.xml"])
def test_mosaic_has_each_image_where_its_own_layer_is(positions_url, plugin, name):
    from napari.components import ViewerModel

    client, viewer = bt.connect(positions_url), ViewerModel()
    (source,) = client.sources(name)
    (mosaic,) = bt.add_layers(viewer, client, source.virtual_tensors[0].array_id)
    for entry, tile in zip(source.images, TILES, strict=True):
        (layer,) = bt.add_layers(viewer, client, entry.array_id)
        corner = mosaic.world_to_data(layer.data_to_world([0] * layer.ndim))
        top, left = np.rint(corner[-2:]).astype(int)
        assert_array_equal(np.squeeze(mosaic.data)[top : top + 32, left : left + 40], tile)


def test_images_without_positions_have_no_mosaic(tmp_path, start_server):
    series = [vendors.make_lif_series(f"S{i}", tile, "yx") for i, tile in enumerate(TILES)]
    vendors.write_lif(tmp_path / "a.lif", *series)
    assert start_server(tmp_path / "a.lif").client.sources("a.lif")[0].virtual_tensors == ()


def test_plane_that_a_position_lacks_is_an_error_on_the_slider(tmp_path, start_server):
    volumes = [images.make_noise((depth, 8, 10)) + 1 for depth in (3, 2)]
    with tifffile.TiffWriter(tmp_path / "a.ome.tif", ome=True) as writer:
        for index, volume in enumerate(volumes):
            plane = {"PositionX": [index * 10] * len(volume), "PositionXUnit": ["µm"] * len(volume)}
            metadata = {"axes": "ZYX", "PhysicalSizeX": 1, "Plane": plane}
            writer.write(volume, photometric="minisblack", metadata=metadata)
    client = start_server(tmp_path / "a.ome.tif").client
    _, positions = client.sources("a.ome")[0].virtual_tensors
    array = client.open(positions.array_id)
    assert_array_equal(array[0, 0, 0], volumes[0])
    assert_array_equal(array[1, 0, 0, :2], volumes[1])
    with pytest.raises(bt.ReadError, match="never acquired"):
        np.asarray(array[1, 0, 0, 2])
