"""Write DICOM, NIfTI, MRC and HDF5 files with their reference libraries."""

import h5py
import imagecodecs
import mrcfile
import nibabel
import nrrd
import numpy as np
import pydicom
from pydicom import uid


def make_dicom_image(pixels, photometric="MONOCHROME2", **attributes):
    dataset = make_dicom_dataset(SOPClassUID=uid.CTImageStorage, SeriesInstanceUID="1.2.3")
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    return _set_attributes(dataset, attributes)


def make_dicom_dataset(**attributes):
    return _set_attributes(pydicom.Dataset(), attributes)


def _set_attributes(dataset, attributes):
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def write_dicom(path, dataset):
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_dicom_slice(path, pixels, depth, **attributes):
    """Write an axial slice whose z position is `depth` millimeters."""
    geometry = {
        "ImagePositionPatient": [0, 0, depth],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
    }
    return write_dicom(path, make_dicom_image(pixels, **(geometry | attributes)))


def write_enhanced_dicom(path, volume, voxel_size):
    """Write the frames in descending z order. `voxel_size` is in millimeters, in z, y, x order."""
    shared_group = make_dicom_dataset(
        PixelMeasuresSequence=[make_dicom_dataset(PixelSpacing=list(voxel_size[1:]))],
        PlaneOrientationSequence=[make_dicom_dataset(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
    )
    depths = np.round(np.arange(len(volume))[::-1] * voxel_size[0], 6)
    positions = [make_dicom_dataset(ImagePositionPatient=[0, 0, z]) for z in depths.tolist()]
    frame_groups = [make_dicom_dataset(PlanePositionSequence=[position]) for position in positions]
    dataset = make_dicom_image(
        volume[::-1],
        SharedFunctionalGroupsSequence=[shared_group],
        PerFrameFunctionalGroupsSequence=frame_groups,
    )
    return write_dicom(path, dataset)


def write_nifti(
    path, pixels, voxel_size=None, unit="micron", image_class=nibabel.Nifti1Image, rescale=None
):
    """Write `pixels`. Its axes and `voxel_size` end with x. `rescale` is `(slope, intercept)`."""
    image = image_class(pixels.T, np.eye(4))
    if voxel_size:
        image.header.set_zooms(voxel_size[::-1])
        image.header.set_xyzt_units(unit, "msec")
    if rescale:
        image.header.set_slope_inter(*rescale)
    image.to_filename(path)
    return path


def write_mrc(path, pixels, voxel_size=None, compression=None, **header):
    """Write `pixels`. `voxel_size` is in angstroms, in z, y, x order."""
    with mrcfile.new(path, pixels, compression=compression) as file:
        if voxel_size:
            file.voxel_size = tuple(voxel_size[::-1])
        for name, value in header.items():
            file.header[name] = value
    return path


def write_hdf5(path, pixels, attributes=None, name="data", **options):
    with h5py.File(path, "a") as file:
        file.create_dataset(name, data=pixels, **options).attrs.update(attributes or {})
    return path


def write_dicom_slide_level(path, pixels, tile_size, pixel_size, *, is_jpeg=False, **attributes):
    """Write RGB `pixels` as a TILED_FULL instance. `pixel_size` is in millimeters."""
    height, width, _ = pixels.shape
    padded = np.pad(pixels, [(0, -height % tile_size), (0, -width % tile_size), (0, 0)])
    tiles = padded.reshape(-1, tile_size, padded.shape[1] // tile_size, tile_size, 3)
    tiles = tiles.swapaxes(1, 2).reshape(-1, tile_size, tile_size, 3)
    measures = make_dicom_dataset(PixelSpacing=[pixel_size] * 2)
    defaults = {
        "SOPClassUID": uid.VLWholeSlideMicroscopyImageStorage,
        "ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
        "DimensionOrganizationType": "TILED_FULL",
        "TotalPixelMatrixRows": height,
        "TotalPixelMatrixColumns": width,
        "SharedFunctionalGroupsSequence": [make_dicom_dataset(PixelMeasuresSequence=[measures])],
    }
    dataset = make_dicom_image(
        tiles if len(tiles) > 1 else tiles[0], "RGB", **defaults | attributes
    )
    if is_jpeg:
        dataset.PixelData = pydicom.encaps.encapsulate(list(map(imagecodecs.jpeg8_encode, tiles)))
        dataset["PixelData"].VR, dataset.PhotometricInterpretation = "OB", "YBR_FULL_422"
        dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    return write_dicom(path, dataset)


def write_nrrd(path, volume, voxel_size, **header):
    """Write `volume`, whose axes and `voxel_size` in micrometers are z, y, x."""
    geometry = {
        "space dimension": 3,
        "space directions": np.diag(voxel_size[::-1]),
        "space units": ["um"] * 3,
    }
    nrrd.write(str(path), volume, geometry | header, index_order="C")
