"""OME-TIFF files whose XML is damaged or unusual, or whose acquisition was stopped."""

from itertools import permutations

import numpy as np
import pytest
import tifffile

import napari_biotensor as bt
from tests.formats.helpers import assert_array_equal, open_dataset, read_pixels, to_approx
from tests.support.images import make_noise, write_ome_tiff

VOLUME = make_noise((5, 8, 10))
XML = (
    '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">'
    '<Image ID="Image:0" Name="cells"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" '
    'SizeX="10" SizeY="8" SizeC="1" SizeZ="5" SizeT="1" PhysicalSizeX="0.25" PhysicalSizeY="0.5" '
    'PhysicalSizeZ="2"><Channel ID="Channel:0:0"/><TiffData/></Pixels></Image></OME>'
)
PAGE_LAYOUTS = [
    {},
    {"compression": "zlib", "rowsperstrip": 8, "byteorder": ">"},
    {"compression": "zlib", "rowsperstrip": 8, "predictor": True},
    {"compression": "zlib", "rowsperstrip": 4},
    {"compression": "zlib", "tile": (16, 16)},
]


def write_with_xml(directory, old, new):
    assert old in XML
    description = XML.replace(old, new)
    tifffile.imwrite(
        directory / "a.ome.tif",
        VOLUME,
        description=description,
        metadata=None,
        photometric="minisblack",
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("cells", "A & B < C"),
        ("cells", "A\x01B"),
        ("<TiffData/>", ""),
        ("</OME>", "</OME><!-- saved by a script -->"),
        ('"0.25"', '"0,25"'),
        ('SizeX="10"', 'SizeX="40"'),
    ],
)
def test_repairable_xml_gives_the_clean_result(data_directory, serve_image, old, new):
    write_with_xml(data_directory, old, new)
    image = serve_image()
    assert_array_equal(image.pixels.squeeze(), VOLUME)
    assert image.pixel_sizes == to_approx({"z": 2, "y": 0.5, "x": 0.25})


def test_pixel_size_of_a_resized_image_is_not_claimed(data_directory, serve_image):
    write_with_xml(data_directory, 'SizeX="10" SizeY="8"', 'SizeX="20" SizeY="16"')
    assert serve_image().pixel_sizes == {"z": 2}


@pytest.mark.parametrize(("old", "new"), [("</Pixels>", ""), ('DimensionOrder="XYZCT"', "")])
def test_unusable_xml_leaves_the_pages_and_says_so(data_directory, serve_image, old, new):
    write_with_xml(data_directory, old, new)
    image = serve_image()
    assert_array_equal(image.pixels, VOLUME)
    assert image.pixel_sizes == {} and "ome_xml_ignored" in image.metadata


def test_stopped_acquisition_reports_its_absent_planes(data_directory, serve_image):
    write_with_xml(data_directory, 'SizeT="1"', 'SizeT="3"')
    image = serve_image()
    assert_array_equal(np.asarray(image.array[0, 0]), VOLUME)
    assert image.info.absent_planes.mask.any(axis=(1, 2, 3, 4)).tolist() == [False, True, True]
    with pytest.raises(bt.ReadError, match="never written"):
        np.asarray(image.array[1, 0, 0])


def test_descending_plane_positions_give_the_z_step_and_a_flip(data_directory, serve_image):
    planes = {"PositionZ": [30.0, 28.5, 27.0, 25.5, 24.0], "PositionZUnit": ["µm"] * 5}
    write_ome_tiff(data_directory / "a.ome.tif", VOLUME, "ZYX", Plane=planes)
    transform = serve_image().transform
    assert (transform.matrix[2, 2], transform.offset[2]) == (-1.5, 30)


def write_two_files(directory, planes, first_options, second_options):
    """Write an OME-TIFF whose two planes are in separate files, and return its first file."""
    references = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(2)
    )
    xml = XML.replace("<TiffData/>", references).replace('SizeZ="5"', 'SizeZ="2"')
    xml = xml.replace('SizeX="10" SizeY="8"', 'SizeX="48" SizeY="40"')
    for z, options in enumerate([first_options, second_options]):
        description = xml.replace("<OME ", f'<OME UUID="urn:uuid:{z}" ')
        path = directory / f"{z}.ome.tif"
        tifffile.imwrite(path, planes[z], description=description, metadata=None, **options)
    return directory / "0.ome.tif"


@pytest.mark.parametrize(
    ("first_options", "second_options"),
    list(permutations(PAGE_LAYOUTS, 2)),
)
def test_each_file_is_read_with_its_own_layout(tmp_path, first_options, second_options):
    planes = make_noise((2, 40, 48), max_value=65535)
    path = write_two_files(tmp_path, planes, first_options, second_options)
    assert_array_equal(read_pixels(path).squeeze(), planes)
    level = open_dataset(path).tensors[0].levels[0]
    assert level.blocks is None


@pytest.mark.parametrize("plane", [make_noise((40, 48), "f4"), make_noise((48, 56))])
def test_file_with_another_page_shape_or_dtype_is_not_read(tmp_path, plane):
    path = write_two_files(tmp_path, [make_noise((40, 48)), plane], {}, {})
    with pytest.raises(bt.ReadError, match=r"1\.ome\.tif"):
        read_pixels(path)


def test_image_without_planes_shifts_no_metadata(tmp_path):
    empty_image = XML[XML.index("<Image") : XML.index("</OME>")].replace("cells", "empty")
    empty_image = empty_image.replace("<TiffData/>", "<MetadataOnly/>").replace("0.25", "9")
    write_with_xml(tmp_path, "<Image ", empty_image.replace("Image:0", "Image:1") + "<Image ")
    dataset = open_dataset(tmp_path / "a.ome.tif")
    (tensor,) = dataset.tensors
    assert (tensor.field, dataset.get_transform(tensor).axes[-1].scale) == ("Image:0", 0.25)
