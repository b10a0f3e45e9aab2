"""The calibration in the private metadata of TIFF files, and NDTiff datasets."""

import struct

import numpy as np
import pytest
import tifffile
from tifffile import TIFF

import napari_biotensor as bt
from tests.formats.factories import microscopes
from tests.formats.helpers import assert_array_equal, to_approx
from tests.support.images import make_noise

PIXELS = make_noise((16, 32))
PHILIPS_XML = (
    '<DataObject ObjectType="DPUfsImport">'
    '<Attribute Name="PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE">'
    '<Attribute Name="DICOM_PIXEL_SPACING">&quot;0.0005&quot; &quot;0.00025&quot;</Attribute>'
    "</Attribute></DataObject>"
)
SCN_XML = (
    '<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01"><collection><image name="a">'
    '<pixels><dimension r="0" ifd="0"/></pixels><view sizeX="8000" sizeY="8000" offsetX="0"/>'
    "</image></collection></scn>"
)


EER_XML = (
    b'<metadata><item name="sensorPixelSize.height" unit="m">5e-07</item>'
    b'<item name="sensorPixelSize.width" unit="m">2.5e-07</item></metadata>'
)
STREAK_DESCRIPTION = (
    "[Application],Software=HiPic\n[Scaling],ScalingXType=1,ScalingXScale=0.25,"
    'ScalingXUnit="um",ScalingYType=1,ScalingYScale=0.5,ScalingYUnit="um"'
)


def pack_record(fields, **values):
    record = np.zeros((), fields)
    for name, value in values.items():
        record[name] = value
    return record.tobytes()


def make_binary_tag(code, content):
    return {"extratags": [(code, 7, len(content), content, True)]}


def make_text_tag(code, text):
    return {"extratags": [(code, "s", 0, text, True)]}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (make_text_tag(34682, "[Scan]\r\nPixelWidth=2.5e-7\r\nPixelHeight=5e-7\r\n"), (0.5, 0.25)),
        (
            make_text_tag(34118, "0\r\nAP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 2,5 nm\r\n"),
            (0.0025,) * 2,
        ),
        ({"description": PHILIPS_XML, "software": "Philips DP v1.0"}, (0.5, 0.25)),
        ({"description": SCN_XML}, (0.5, 0.25)),
        (
            {"description": "# Pixel_size 172e-6 m x 172e-6 m\n", "software": "TVX TIFF v 1.3"},
            (172, 172),
        ),
        (
            {
                "description": "level=0 mag=40",
                "software": "ScanOutputManager",
                "extratags": [(700, "B", 0, b'<iScan ScanRes="0.25"/>', True)],
            },
            (0.25, 0.25),
        ),
        (make_binary_tag(65001, EER_XML) | {"bigtiff": True}, (0.5, 0.25)),
        ({"description": STREAK_DESCRIPTION}, (0.5, 0.25)),
        (
            make_binary_tag(
                37706,
                pack_record(TIFF.TVIPS_HEADER_V1, Version=2)
                + pack_record(
                    TIFF.TVIPS_HEADER_V2, Magic=0xAAAAAAAA, PixelSizeY=500, PixelSizeX=250
                ),
            ),
            (0.5, 0.25),
        ),
        (
            make_binary_tag(
                43314,
                pack_record(
                    TIFF.NIH_IMAGE_HEADER, XScale=4, PixelAspectRatio=2, XUnitSize=2, XUnit=b"um"
                ),
            ),
            (0.5, 0.25),
        ),
        (
            {
                "extratags": [
                    (34735, "H", 8, (1, 1, 0, 1, 3076, 0, 1, 9001), True),
                    (33550, "d", 3, (0.25, 0.5, 0), True),
                ]
            },
            (5e5, 2.5e5),
        ),
    ],
    ids=[
        *("FEI", "Zeiss SEM", "Philips", "Leica SCN", "Pilatus", "Ventana", "EER"),
        *("Hamamatsu streak", "TVIPS", "NIH Image", "GeoTIFF"),
    ],
)
def test_vendor_pixel_size_is_read(data_directory, serve_image, options, expected):
    tifffile.imwrite(data_directory / "a.tif", PIXELS, metadata=None, tile=(16, 16), **options)
    assert serve_image().pixel_sizes == to_approx(dict(zip("yx", expected, strict=True)))


def test_imagej_stack_without_a_spacing_has_a_spacing_of_one_unit(data_directory, serve_image):
    metadata = {"axes": "ZYX", "unit": "nm"}
    tifffile.imwrite(
        data_directory / "a.tif",
        np.stack([PIXELS] * 5),
        imagej=True,
        resolution=(2, 2),
        metadata=metadata,
    )
    assert serve_image().pixel_sizes == to_approx({"z": 0.001, "y": 0.0005, "x": 0.0005})


@pytest.mark.parametrize("axes", ["YXC", "XYZ", "ZYXC"])
def test_axes_are_as_the_file_names_them(data_directory, serve_image, axes):
    pixels = make_noise((6, 8, 10, 5)[-len(axes) :])
    tifffile.imwrite(data_directory / "a.tif", pixels, metadata={"axes": axes})
    image = serve_image()
    assert_array_equal(image.pixels, pixels.transpose(list(map(axes.index, image.info.dim_labels))))
    assert image.labels.endswith("y x")


def test_ndtiff_has_channel_names_and_absent_planes(data_directory, serve_image):
    planes = [
        ({"time": t, "channel": name}, PIXELS + t) for t in range(2) for name in ("GFP", "DAPI")
    ]
    microscopes.write_ndtiff(data_directory / "a_NDTiffStack.tif", planes[:3], PixelSize_um=0.5)
    image = serve_image()
    assert [channel.name for channel in image.channels] == ["GFP", "DAPI"]
    assert_array_equal(np.asarray(image.array[1, 0]), PIXELS + 1)
    with pytest.raises(bt.ReadError):
        np.asarray(image.array[1, 1])


def test_gaps_in_an_ndtiff_tile_grid_are_zeros_with_a_warning(data_directory, serve_image):
    planes = [({"row": index, "column": index}, PIXELS) for index in range(2)]
    microscopes.write_ndtiff(data_directory / "a_NDTiffStack.tif", planes)
    image = serve_image()
    with pytest.warns(bt.AbsentPlaneWarning, match="2 of 4 planes"):
        assert_array_equal(image.pixels, ~image.info.absent_planes.mask * PIXELS)


def test_fluoview_stack_has_its_voxel_size(data_directory, serve_image):
    dimensions = [(b"X", 32, 0, 0.25, b"um"), (b"Y", 16, 0, 0.5, b"um"), (b"Z", 5, 0, 2, b"um")]
    header = pack_record(TIFF.MM_HEADER, Dimensions=dimensions + [(b"", 0, 0, 0, b"")] * 7)
    tags = [(34361, 7, len(header), header, True), (34362, "d", 8, (0,) * 8, False)]
    tifffile.imwrite(
        data_directory / "a.tif", np.stack([PIXELS] * 5), metadata=None, extratags=tags
    )
    assert serve_image().pixel_sizes == to_approx({"z": 2, "y": 0.5, "x": 0.25})


def test_olympus_sis_has_its_pixel_size(data_directory, serve_image):
    path = data_directory / "a.tif"
    tifffile.imwrite(path, PIXELS, metadata=None, extratags=[(33560, "I", 1, 2048, True)])
    header = struct.pack("<4s54xHhhI", b"SIS0", 1, 1, 0, 2048 + 68)
    sizes = struct.pack("<10xhdd", -6, 0.25, 0.5).ljust(220, b"\0")
    path.write_bytes(path.read_bytes().ljust(2048, b"\0") + header + sizes)
    assert serve_image().pixel_sizes == to_approx({"y": 0.5, "x": 0.25})


def test_scanimage_time_series_has_its_frame_period(data_directory, serve_image):
    settings = (
        b"SI.hChannels.channelSave = 1\nSI.hStackManager.framesPerSlice = Inf\n"
        b"SI.hRoiManager.scanFramePeriod = 0.125\nSI.hScan2D.logAverageFactor = 4\n\0"
    )
    with tifffile.TiffWriter(data_directory / "a.tif", bigtiff=True) as writer:
        writer.filehandle.write(struct.pack("<4I", 0x07030301, 3, len(settings), 0) + settings)
        for _ in range(5):
            writer.write(
                PIXELS, metadata=None, software="SI.LINE_FORMAT_VERSION = 1",
                resolution=(4e4, 2e4), resolutionunit="centimeter",
            )  # fmt: skip
    assert serve_image().pixel_sizes == to_approx({"t": 0.5, "y": 0.5, "x": 0.25})
