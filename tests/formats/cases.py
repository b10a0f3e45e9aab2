"""One test case per format: a function that writes a volume, and the expected server output."""

from collections.abc import Callable
from dataclasses import dataclass

import nibabel
import numpy as np
import tifffile
import zarr
from onnx import numpy_helper
from PIL import Image

from tests.formats.factories import containers, microscopes, models, slides, vendors, volumes
from tests.support import images

# In micrometers. The values differ, so that swapped axes are detected.
VOXEL_SIZES = {"z": 2.0, "y": 0.5, "x": 0.25}
ZYX_SCALE = tuple(VOXEL_SIZES.values())
SQUARE_PIXEL_SIZES = {"y": 0.25, "x": 0.25}
DEFAULT_LABELS = "dim0 dim1 dim2"


@dataclass(frozen=True)
class FormatCase:
    """A writer for one file format, with the axes and calibration expected from its file."""

    name: str
    suffix: str
    expected_labels: str
    expected_sizes: dict
    # Takes a path and a uint16 volume. Returns the expected pixels if they differ from the volume.
    writer: Callable
    # Whether a plane can be read without reading the rest of the file.
    is_seekable: bool = True
    # Whether a copy of the file is a second dataset, which does not need or join other files.
    is_self_contained: bool = True

    def write_file(self, path, volume):
        """Write `volume` to `path`, and return the pixels that a reader is expected to return."""
        result = self.writer(path, volume)
        return result if isinstance(result, np.ndarray) else volume


CASES = []


def register_case(suffix, labels="z y x", sizes=VOXEL_SIZES, **options):
    """Return a decorator that adds a function `write_NAME` to `CASES` as the case NAME."""

    def register_writer(writer):
        name = writer.__name__.removeprefix("write_")
        CASES.append(FormatCase(name, suffix, labels, sizes, writer, **options))
        return writer

    return register_writer


def to_rgb(volume):
    return np.stack(volume[:3], axis=-1).astype("u1")


def get_tile_shape(volume):
    size = 16 if volume.shape[-1] < 256 else 256
    return size, size


@register_case(".zarr")
def write_ome_zarr_04(path, volume):
    chunks = (1, *get_tile_shape(volume))
    images.write_ome_zarr(path, volume, "zyx", scale=ZYX_SCALE, chunks=chunks)


@register_case(".zarr")
def write_ome_zarr_05(path, volume):
    chunks = (1, *get_tile_shape(volume))
    images.write_ome_zarr(path, volume, "zyx", scale=ZYX_SCALE, chunks=chunks, version="0.5")


@register_case(".zarr", DEFAULT_LABELS, {})
def write_sharded_zarr(path, volume):
    rows, columns = get_tile_shape(volume)
    zarr.create_array(path, data=volume, chunks=(1, rows, columns), shards=(2, 4 * rows, columns))


@register_case(".zarr")
def write_ome_zarr_06(path, volume):
    containers.write_ome_zarr_06(
        path, volume, "zyx", ZYX_SCALE, chunks=(1, *get_tile_shape(volume))
    )


@register_case(".zarr.zip")
def write_zipped_zarr(path, volume):
    write_ome_zarr_04(store := path.with_suffix(".tmp"), volume)
    containers.zip_store(store, path, prefix="image.zarr/")


@register_case(".ozx", DEFAULT_LABELS, {})
def write_sharded_ozx(path, volume):
    write_sharded_zarr(store := path.with_suffix(".tmp"), volume)
    containers.zip_store(store, path)


@register_case(".n5")
def write_n5(path, volume):
    resolution = {"dimensions": ZYX_SCALE[::-1], "unit": "um"}
    chunks = (1, *get_tile_shape(volume))
    containers.write_n5_array(path, volume, chunks, pixelResolution=resolution)


@register_case(".xml", is_self_contained=False)
def write_bigdataviewer_hdf5(path, volume):
    chunks = (1, *get_tile_shape(volume))
    containers.write_bigdataviewer(path, {(0, 0): [volume]}, ZYX_SCALE, ".h5", chunks)


@register_case(".xml", is_self_contained=False)
def write_bigdataviewer_n5(path, volume):
    chunks = (1, *get_tile_shape(volume))
    containers.write_bigdataviewer(path, {(0, 0): [volume]}, ZYX_SCALE, ".n5", chunks)


@register_case(".ome.tif", "t c z y x")
def write_ome_tiff(path, volume):
    sizes = {f"PhysicalSize{axis.upper()}": size for axis, size in VOXEL_SIZES.items()}
    images.write_ome_tiff(path, volume, "ZYX", **sizes)
    return volume[None, None]


@register_case(".tif")
def write_imagej_tiff(path, volume):
    metadata = {"axes": "ZYX", "unit": "um", "spacing": 2}
    tifffile.imwrite(path, volume, imagej=True, resolution=(4, 2), metadata=metadata)


@register_case(".tiff", "page y x", {})
def write_tiff_in_strips(path, volume):
    options = {"rowsperstrip": 7, "compression": "lzw", "predictor": True, "byteorder": ">"}
    tifffile.imwrite(path, volume, photometric="minisblack", metadata=None, **options)


@register_case(".btf", "page y x", {})
def write_bigtiff_in_tiles(path, volume):
    options = {"bigtiff": True, "tile": get_tile_shape(volume), "compression": "zstd"}
    tifffile.imwrite(path, volume, photometric="minisblack", **options)


@register_case(".lsm")
def write_lsm(path, volume):
    slides.write_lsm(path, volume[None, :, None], [size * 1e-6 for size in ZYX_SCALE])


@register_case(".stk", sizes={"z": 2.0, **SQUARE_PIXEL_SIZES})
def write_stk(path, volume):
    microscopes.write_stk(path, volume, pixel_size=0.25, z_step=2.0)


@register_case(".tif", sizes={"z": 2.0, **SQUARE_PIXEL_SIZES}, is_self_contained=False)
def write_ndtiff(path, volume):
    planes = [({"z": z}, plane) for z, plane in enumerate(volume)]
    microscopes.write_ndtiff(path, planes, **{"PixelSize_um": 0.25, "z-step_um": 2})


@register_case(".oib")
def write_oib(path, volume):
    microscopes.write_olympus(path, volume[None], ZYX_SCALE)


@register_case(".oif", is_self_contained=False)
def write_oif(path, volume):
    microscopes.write_olympus(path, volume[None], ZYX_SCALE)


@register_case(".dv")
def write_deltavision(path, volume):
    microscopes.write_deltavision(path, volume[None, :, None], ZYX_SCALE)


@register_case(".svs", "y x s", SQUARE_PIXEL_SIZES, is_seekable=False)
def write_svs(path, volume):
    slides.write_svs(path, [to_rgb(volume)], tile=get_tile_shape(volume))
    return to_rgb(volume)


@register_case(".ndpi", "y x s", SQUARE_PIXEL_SIZES, is_seekable=False)
def write_ndpi(path, volume):
    return tifffile.imread(slides.write_ndpi(path, [(to_rgb(volume), 40)]))


@register_case(".qptiff", "c y x", SQUARE_PIXEL_SIZES)
def write_qptiff(path, volume):
    slides.write_qptiff(path, [volume], [""] * len(volume), pixel_size=0.25)


@register_case(".czi")
def write_czi(path, volume):
    tiles = [(plane, {"plane": {"Z": z}}) for z, plane in enumerate(volume)]
    scales = {f"scale_{axis}": size * 1e-6 for axis, size in VOXEL_SIZES.items()}
    vendors.write_czi(path, tiles, **scales)


@register_case(".nd2", sizes={"z": 2.0, **SQUARE_PIXEL_SIZES})
def write_nd2(path, volume):
    loops = [vendors.make_z_loop(len(volume), 2.0)]
    vendors.write_nd2(path, volume[..., None], loops, pixel_size=0.25)


@register_case(".lif")
def write_lif(path, volume):
    steps = {axis: size * 1e-6 for axis, size in VOXEL_SIZES.items()}
    vendors.write_lif(path, vendors.make_lif_series("Series001", volume, "zyx", steps))


@register_case(".ims")
def write_imaris(path, volume):
    vendors.write_imaris(path, [volume[None, None]], ZYX_SCALE, chunks=(2, *get_tile_shape(volume)))


@register_case(".h5")
def write_hdf5(path, volume):
    options = {"chunks": (1, *get_tile_shape(volume)), "compression": "gzip"}
    volumes.write_hdf5(path, volume, {"element_size_um": ZYX_SCALE}, **options)


@register_case(".nii")
def write_nifti(path, volume):
    volumes.write_nifti(path, volume, ZYX_SCALE)


@register_case(".nii.gz", is_seekable=False)
def write_gzipped_nifti(path, volume):
    volumes.write_nifti(path, volume, ZYX_SCALE)


@register_case(".hdr", is_self_contained=False)
def write_analyze(path, volume):
    image = nibabel.AnalyzeImage(volume.T.astype("i4"), None)
    image.header.set_zooms([size / 1000 for size in ZYX_SCALE[::-1]])
    image.to_filename(path)
    return volume.astype("i4")


@register_case(".mgz", is_seekable=False)
def write_mgz(path, volume):
    affine = np.diag([*(size / 1000 for size in ZYX_SCALE[::-1]), 1])
    nibabel.MGHImage(volume.T.astype("i4"), affine).to_filename(path)
    return volume.astype("i4")


@register_case(".nrrd")
def write_nrrd(path, volume):
    volumes.write_nrrd(path, volume, ZYX_SCALE, encoding="raw")


@register_case(".nrrd", is_seekable=False)
def write_gzipped_nrrd(path, volume):
    volumes.write_nrrd(path, volume, ZYX_SCALE, encoding="gzip")


@register_case(".mrc")
def write_mrc(path, volume):
    volumes.write_mrc(path, volume, [size * 1e4 for size in ZYX_SCALE])


@register_case(".dcm")
def write_dicom(path, volume):
    volumes.write_enhanced_dicom(path, volume, [size / 1000 for size in ZYX_SCALE])


@register_case(".dcm", "y x s", SQUARE_PIXEL_SIZES, is_seekable=False, is_self_contained=False)
def write_dicom_slide(path, volume):
    volumes.write_dicom_slide_level(
        path, to_rgb(volume), min(get_tile_shape(volume)[0], 128), 0.00025
    )
    return to_rgb(volume)


@register_case(".npz", DEFAULT_LABELS, {})
def write_npz(path, volume):
    np.savez(path, volume=volume)


@register_case(".npy", DEFAULT_LABELS, {})
def write_npy(path, volume):
    np.save(path, volume)


@register_case(".png", "y x", {}, is_seekable=False)
def write_png(path, volume):
    Image.fromarray(volume[0]).save(path, dpi=(300, 300))
    return volume[0]


@register_case(".jpg", "y x s", {}, is_seekable=False)
def write_jpeg(path, volume):
    Image.fromarray(to_rgb(volume)).save(path)
    with Image.open(path) as image:
        return np.asarray(image)


@register_case(".bmp", "y x s", {}, is_seekable=False)
def write_bmp(path, volume):
    Image.fromarray(to_rgb(volume)).save(path)
    return to_rgb(volume)


@register_case(".jp2", "y x", {}, is_seekable=False)
def write_jpeg_2000(path, volume):
    Image.fromarray(volume[0]).save(path)
    return volume[0]


@register_case(".onnx", DEFAULT_LABELS, {})
def write_onnx(path, volume):
    models.write_onnx(path, [numpy_helper.from_array(volume, "weights")])


# An entry's checksum covers all of its bytes.
@register_case(".index", DEFAULT_LABELS, {}, is_seekable=False)
def write_tensorflow(path, volume):
    models.write_bundle(path, {"weights": volume})
