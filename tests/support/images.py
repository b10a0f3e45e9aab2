"""Small test images, written with each format's reference library."""

import numpy as np
import tifffile
import zarr

_AXIS_TYPES = {"t": "time", "c": "channel"}


def make_noise(shape, dtype="u2", seed=0, max_value=4000):
    """Return reproducible random integers below `max_value`, cast to `dtype`."""
    if np.dtype(dtype).kind in "iu":
        max_value = min(max_value, np.iinfo(dtype).max)
    return np.random.default_rng(seed).integers(0, max_value, shape).astype(dtype)


def write_ome_tiff(path, pixels, axes, **metadata):
    """Write an OME-TIFF file, and return `path`. A final axis "S" makes it an RGB image."""
    photometric = "rgb" if axes.endswith("S") else "minisblack"
    tifffile.imwrite(
        path, pixels, ome=True, photometric=photometric, metadata={"axes": axes, **metadata}
    )
    return path


def write_ome_zarr(
    path,
    levels,
    axes,
    *,
    scale=None,
    unit="micrometer",
    offset=None,
    chunks=None,
    version="0.4",
    attributes=None,
):
    """Write an OME-Zarr image, and return `path`. `levels` is an array, or a list, finest first."""
    levels = levels if isinstance(levels, list) else [levels]
    group = zarr.open_group(path, mode="w", zarr_format=3 if version == "0.5" else 2)
    datasets = []
    base_scale = scale or [1.0] * len(axes)
    for index, level in enumerate(levels):
        chunk_shape = chunks(level.shape) if callable(chunks) else chunks or level.shape
        group.create_array(str(index), data=level, chunks=chunk_shape)
        level_scale = [
            round(base_size / size) * axis_scale
            for base_size, size, axis_scale in zip(
                levels[0].shape, level.shape, base_scale, strict=True
            )
        ]
        transforms = [{"type": "scale", "scale": level_scale}]
        if offset:
            transforms.append({"type": "translation", "translation": list(offset)})
        datasets.append({"path": str(index), "coordinateTransformations": transforms})
    axis_entries = [{"name": name, "type": _AXIS_TYPES.get(name, "space")} for name in axes]
    for entry in axis_entries:
        if scale and entry["name"] != "c":
            entry["unit"] = "second" if entry["name"] == "t" else unit
    ome = {"multiscales": [{"axes": axis_entries, "datasets": datasets}], **(attributes or {})}
    if version == "0.5":
        group.attrs["ome"] = {"version": version, **ome}
    else:
        ome["multiscales"][0]["version"] = version
        group.attrs.update(ome)
    return path


def add_label_set(image, name, levels, axes, *, version="0.4", image_label=None, **options):
    """Add the label set `name` to the OME-Zarr store at `image`, and return its path."""
    group = zarr.open_group(image / "labels", zarr_format=3 if version == "0.5" else 2)
    label_names = [*group.attrs.get("ome", group.attrs).get("labels", []), name]
    if version == "0.5":
        group.attrs["ome"] = {"version": version, "labels": label_names}
    else:
        group.attrs["labels"] = label_names
    attributes = {"image-label": image_label or {}}
    path = image / "labels" / name
    return write_ome_zarr(path, levels, axes, version=version, attributes=attributes, **options)


def write_sparse_zarr(path, shape, axes="yx", dtype="u1", **options):
    """Write an all-zero OME-Zarr image of any `shape` without chunk files, and return `path`."""
    write_ome_zarr(path, np.zeros((1,) * len(shape), dtype), axes, **options)
    chunks = (*(1,) * (len(shape) - 2), 512, 512)
    zarr.create_array(
        path / "0", shape=shape, dtype=dtype, chunks=chunks, zarr_format=2, overwrite=True
    )
    return path


def make_texture(shape, dtype="u2", seed=0):
    """Return smooth structure with a little noise, which compresses as a micrograph does."""
    waves = np.sin(sum(np.indices(shape, sparse=True)) / 23) * 40 + 60
    return (waves + np.random.default_rng(seed).normal(0, 2, shape)).astype(dtype)


def write_plate(path, fields, axes, *, rows=None, columns=None, **options):
    """Write a plate whose `fields` map a name such as "B/3/0" to its levels, and return `path`."""
    names_by_well = {}
    for name in fields:
        well, _, field = name.rpartition("/")
        names_by_well.setdefault(well, []).append(field)
    rows = list(rows or sorted({well.split("/")[0] for well in names_by_well}))
    columns = list(map(str, columns or sorted({int(w.split("/")[1]) for w in names_by_well})))
    wells = [
        {"path": well, "rowIndex": rows.index(row), "columnIndex": columns.index(column)}
        for well in names_by_well
        for row, column in [well.split("/")]
    ]
    plate = zarr.open_group(path, mode="w", zarr_format=2)
    plate.attrs["plate"] = {
        "version": "0.4",
        "rows": [{"name": name} for name in rows],
        "columns": [{"name": name} for name in columns],
        "wells": wells,
    }
    for well, names in names_by_well.items():
        plate.require_group(well).attrs["well"] = {"images": [{"path": name} for name in names]}
    for name, levels in fields.items():
        write_ome_zarr(path / name, levels, axes, **options)
    return path


def write_series(directory, pixels, name):
    """Write each plane as a TIFF, whose `name` is formatted with its indices from 1."""
    directory.mkdir(exist_ok=True)
    for index in np.ndindex(pixels.shape[:-2]):
        path = directory / name.format(*np.add(index, 1))
        tifffile.imwrite(
            path, pixels[index], imagej=True, resolution=(2, 2), metadata={"unit": "um"}
        )
    return directory
