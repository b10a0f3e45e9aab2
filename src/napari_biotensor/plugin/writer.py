"""The napari writers, which save Image and Labels layers as a pyramidal file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from napari.utils import progress

from napari_biotensor.errors import BiotensorError
from napari_biotensor.layers.loading.layer_data import LayerData
from napari_biotensor.layers.napari_compat import find_save_dialog_owner
from napari_biotensor.layers.saving.file_images import build_file_images
from napari_biotensor.system.pasted_text import expand_path
from napari_biotensor.transfer.output_files import OUTPUT_SUFFIXES, warn_of_limitation
from napari_biotensor.transfer.pyramid_file import check_pyramid_file, save_pyramid_file


def write_zarr(path: str, layers: Sequence[LayerData]) -> list[str]:
    with expose_value_errors():
        return _write_layers(path, layers, ".ome.zarr")


def write_tiff(path: str, layers: Sequence[LayerData]) -> list[str]:
    with expose_value_errors():
        return _write_layers(path, layers, ".ome.tif")


@contextmanager
def expose_value_errors() -> Iterator[None]:
    """napari discards a writer's `ValueError`, and reports that the plugin is not a writer."""
    try:
        yield
    except ValueError as error:
        raise BiotensorError(str(error)) from error


def _write_layers(path: str, layers: Sequence[LayerData], default_suffix: str) -> list[str]:
    """Return the path that was written, or nothing if the user has cancelled."""
    # napari's dialog confirms the replacement only of the exact name that was typed.
    has_suffix = path.lower().endswith(OUTPUT_SUFFIXES)
    output_path = Path(expand_path(path if has_suffix else path + default_suffix))
    image, label_sets = build_file_images(layers)
    limitation = check_pyramid_file(output_path, image, label_sets, replace_file=has_suffix)
    save_file = partial(save_pyramid_file, output_path, image, label_sets, replace_file=has_suffix)
    title = f"Saving {output_path.name}"
    if owner := find_save_dialog_owner():
        from napari_biotensor.gui.dialogs.save_progress import run_with_dialog

        return [str(output_path)] if run_with_dialog(owner, title, limitation, save_file) else []
    if limitation:
        warn_of_limitation(limitation)
    with progress(total=100, desc="Saving layers") as bar:
        save_file(lambda completed, total: bar.update(100 * completed // total - bar.n))
    return [str(output_path)]
