"""Tests for the DICOM reader."""

import numpy as np
import pydicom
import pytest

import napari_biotensor as bt
from napari_biotensor.formats import registry
from tests.formats.factories import volumes
from tests.formats.helpers import ServedImage, to_approx
from tests.support.images import make_noise, make_texture

VOLUME = make_noise((4, 9, 7))


def test_series_is_one_rescaled_volume_without_patient_data(
    data_directory, start_server, serve_image
):
    patient_attributes = {
        "PatientName": "Doe^Jane",
        "PatientID": "Doe-1",
        "PatientBirthDate": "19700101",
        "StudyDescription": "Doe",
    }
    for z, name in enumerate(("c", "a", "d", "b")):
        volumes.write_dicom_slice(
            data_directory / name,
            VOLUME[z],
            2.5 * z,
            RescaleSlope=2,
            RescaleIntercept=-1000,
            PixelSpacing=[0.5, 0.25],
            **patient_attributes,
        )
    image = serve_image()
    np.testing.assert_array_equal(image.pixels, VOLUME * 2.0 - 1000)
    assert image.pixel_sizes == to_approx({"z": 2500, "y": 500, "x": 250})
    catalog_rows = start_server(data_directory).client.query("FROM sources").to_pylist()
    served_text = repr([image.metadata, catalog_rows])
    assert "Doe" not in served_text and "19700101" not in served_text


def test_non_uniform_slice_spacing_gives_no_z_calibration(data_directory, serve_image):
    for z, depth in enumerate([0, 1, 2, 9]):
        volumes.write_dicom_slice(data_directory / f"{z}.dcm", VOLUME[z], depth)
    assert serve_image().pixel_sizes == {}


def write_series(directory, count, **attributes):
    """Write slices that are 2 mm apart, each filled with its index."""
    for index in range(count):
        pixels = np.full((4, 6), index, "u2")
        geometry = {"PixelSpacing": [1, 1], "InstanceNumber": index + 1}
        volumes.write_dicom_slice(
            directory / f"{index:03}.dcm", pixels, 2 * index, **geometry | attributes
        )


def test_series_is_named_and_found_by_its_description(data_directory, start_server):
    write_series(data_directory, 3, SeriesDescription="T1 after contrast")
    (source,) = start_server(data_directory).client.sources("contrast")
    assert source.name == "T1 after contrast" and source.url.endswith("000.dcm")


def test_rounding_of_the_orientation_does_not_split_a_series(data_directory, serve_image):
    for index, cosine in enumerate([0.998499, 0.998501] * 2):
        orientation = [1, 0, 0, 0, cosine, 0.054752]
        volumes.write_dicom_slice(
            data_directory / f"{index}.dcm",
            VOLUME[index],
            index,
            ImageOrientationPatient=orientation,
        )
    np.testing.assert_array_equal(serve_image().pixels, VOLUME)


@pytest.mark.parametrize("damaged_index", [0, 3])
@pytest.mark.parametrize("retained_bytes", [-10, 140])
def test_damaged_slice_is_an_error_at_its_own_index(
    data_directory, start_server, damaged_index, retained_bytes
):
    write_series(data_directory, 7)
    path = data_directory / f"{damaged_index:03}.dcm"
    path.write_bytes(path.read_bytes()[:retained_bytes])
    running = start_server(data_directory)
    image = ServedImage(running.client, running.get_array_id())
    # A first slice without a header leaves no trace, but the others keep their world positions.
    first_index = int(damaged_index == 0 and retained_bytes > 0)
    assert image.offsets[0] == 2000 * first_index and image.pixel_sizes["z"] == 2000
    for index in range(first_index, 7):
        if index == damaged_index:
            with pytest.raises(bt.ReadError):
                np.asarray(image.array[index])
        else:
            assert np.asarray(image.array[index - first_index]).max() == index


def test_tilted_gantry_keeps_its_shear_and_the_distance_between_planes(data_directory, serve_image):
    write_series(data_directory, 3, ImageOrientationPatient=[1, 0, 0, 0, 0.8, 0.6])
    image = serve_image()
    assert image.pixel_sizes == to_approx({"z": 1600, "y": 1000, "x": 1000})
    np.testing.assert_allclose(image.transform.matrix @ [2, 0, 0], [4000, 0, 0], atol=1e-6)


def test_plane_of_a_long_series_depends_on_two_files_and_sees_a_rewrite(
    data_directory, serve_image
):
    write_series(data_directory, 40)
    tensor = registry.open_dataset(registry.DICOM, str(data_directory / "000.dcm")).tensors[0]
    box = (slice(20, 21), slice(0, 4), slice(0, 6))
    assert len([*tensor.header_files, *tensor.levels[0].list_files(box)]) == 2
    image = serve_image()
    assert np.asarray(image.array[20]).max() == 20
    volumes.write_dicom_slice(
        data_directory / "020.dcm", np.full((4, 6), 99, "u2"), -2, PixelSpacing=[1, 1]
    )
    assert np.asarray(image.array[0]).max() == 99


@pytest.mark.filterwarnings("ignore:Expected explicit VR")
def test_dataset_with_another_vr_than_it_declares_is_read(data_directory, serve_image):
    dataset = volumes.make_dicom_image(VOLUME[0], "MONOCHROME1", preamble=bytes(128))
    pydicom.dcmwrite(
        data_directory / "a.dcm", dataset, implicit_vr=True, little_endian=True, force_encoding=True
    )
    image = serve_image()
    np.testing.assert_array_equal(image.pixels, VOLUME[0])
    assert image.channels[0].inverted


@pytest.mark.parametrize("is_jpeg", [False, True])
def test_slide_is_one_source_with_its_levels_and_without_its_label(
    data_directory, serve_image, is_jpeg
):
    pixels = make_texture((70, 90, 3), "u1")
    levels = [pixels, pixels[::2, ::2]]
    for index, level in enumerate(levels):
        volumes.write_dicom_slide_level(
            data_directory / f"{2 - index}.dcm", level, 16, 0.0005 * 2**index, is_jpeg=is_jpeg
        )
    label_type = ["ORIGINAL", "PRIMARY", "LABEL", "NONE"]
    volumes.write_dicom_slide_level(
        data_directory / "0.dcm", pixels[:16, :16], 16, 0.01, ImageType=label_type
    )
    image = serve_image()
    assert image.pixel_sizes == to_approx({"y": 0.5, "x": 0.5})
    for actual, expected in zip(image.levels, levels, strict=True):
        assert actual.shape == expected.shape
        assert np.abs(actual.astype(int) - expected).mean() <= 2 * is_jpeg


def test_sparse_slide_has_its_tiles_at_their_positions(data_directory, serve_image):
    tiles = make_texture((4, 8, 3), "u1")
    positions = [
        volumes.make_dicom_dataset(
            RowPositionInTotalImagePixelMatrix=row, ColumnPositionInTotalImagePixelMatrix=column
        )
        for row, column in [(5, 5), (1, 1)]
    ]
    volumes.write_dicom_slide_level(
        data_directory / "a.dcm",
        tiles,
        4,
        0.001,
        DimensionOrganizationType="TILED_SPARSE",
        TotalPixelMatrixRows=8,
        PerFrameFunctionalGroupsSequence=[
            volumes.make_dicom_dataset(PlanePositionSlideSequence=[p]) for p in positions
        ],
    )
    expected = np.full((8, 8, 3), 255, "u1")
    expected[4:, 4:], expected[:4, :4] = tiles[:, :4], tiles[:, 4:]
    np.testing.assert_array_equal(serve_image().pixels, expected)
