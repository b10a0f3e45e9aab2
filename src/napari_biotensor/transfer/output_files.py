"""The checks and the staging that every saved OME-Zarr or OME-TIFF file goes through."""

import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from napari_biotensor.errors import BiotensorError, ExportWarning, InvalidRequestError
from napari_biotensor.formats.error_translation import translate_write_errors
from napari_biotensor.formats.model import ImageSpec
from napari_biotensor.protocol.upload_names import fold_array_id, is_device_name
from napari_biotensor.system.staging import stage_path

OUTPUT_SUFFIXES = (".zarr", ".tif", ".tiff")


def is_tiff_path(path: Path) -> bool:
    return path.suffix.lower() != ".zarr"


def check_output_path(path: Path, *, replace_file: bool = False) -> None:
    """Raise `InvalidRequestError` unless `path` can be created. No directory is ever replaced."""
    if path.suffix.lower() not in OUTPUT_SUFFIXES:
        raise InvalidRequestError(
            f"The output path must end with .ome.zarr or .ome.tif; got {path.name!r}."
        )
    if not path.parent.is_dir():
        raise InvalidRequestError(
            f"The output directory {path.parent} does not exist: create it first."
        )
    if os.path.lexists(path) and not (replace_file and is_tiff_path(path) and path.is_file()):
        raise InvalidRequestError(f"The output path {path} already exists: choose another name.")


@contextmanager
def stage_output(path: Path, *, replace_file: bool = False) -> Iterator[Path]:
    """Yield a path in a temporary directory, and move it to `path` unless the block raises."""
    with (
        translate_write_errors(lambda cause: BiotensorError(f"{path} cannot be written: {cause}.")),
        stage_path(path) as temporary_path,
    ):
        yield temporary_path
        check_output_path(path, replace_file=replace_file)


def make_unique_name(name: str, used_names: Collection[str], suffix: str) -> str:
    """Append `suffix` until `name` can be a directory beside `used_names` in any Zarr group."""
    reserved_names = {"zarr.json", *map(fold_array_id, used_names)}
    if is_device_name(name):  # Windows ignores an extension.
        name = name.replace(".", "_") + suffix
    while fold_array_id(name) in reserved_names:
        name += suffix
    return name


def find_limitation(path: Path, spec: ImageSpec, known_limitations: Sequence[str] = ()) -> str:
    """Return a message if other programs will not read the file as `spec` is, or else ""."""
    from napari_biotensor.formats.writers.ome_tiff import list_limitations
    from napari_biotensor.formats.writers.ome_zarr_metadata import assign_axis_types

    limitations = list_limitations(spec) if is_tiff_path(path) else []
    if not is_tiff_path(path) and assign_axis_types(spec) is None:
        limitations.append(f"a plain Zarr array, since OME-Zarr has no axes {spec.dim_labels}")
    if spec.features is not None and is_tiff_path(path):
        limitations.append("no features, which only OME-Zarr can hold")
    limitations += known_limitations
    if not limitations:
        return ""
    return f"From the file of {spec.name}, other programs will read {' and '.join(limitations)}."


def warn_of_limitation(message: str) -> None:
    warnings.warn(message, ExportWarning, stacklevel=4)
