"""Add the virtual tensors that a dataset's own metadata implies."""

from dataclasses import replace

from napari_biotensor.formats.model import Dataset
from napari_biotensor.formats.registry import make_fields_unique
from napari_biotensor.formats.virtual.mosaic import iter_mosaics
from napari_biotensor.formats.virtual.plate import iter_plate_tensors


def add_virtual_tensors(dataset: Dataset) -> Dataset:
    """Return `dataset` with its plate or its mosaics after its own tensors."""
    if dataset.source_type == "ome-zarr-hcs":
        virtual_tensors = iter_plate_tensors(dataset)
    elif len(dataset.tensors) > 1 or dataset.tensors[0].tiles:
        virtual_tensors = iter_mosaics(dataset)
    else:
        return dataset
    tensors = make_fields_unique([*dataset.tensors, *virtual_tensors])
    return replace(dataset, tensors=tuple(tensors))
