"""Write OME-Zarr 0.6, zipped Zarr, N5 and BigDataViewer datasets."""

import json
import shutil
import zipfile
from xml.etree.ElementTree import Element, ElementTree, SubElement

import h5py
import numpy as np
import tensorstore as ts
import zarr

_AXIS_TYPES = {"t": "time", "c": "channel"}


def write_ome_zarr_06(path, pixels, axes, scale, to_world=None, chunks=None, version="0.6"):
    """Write one level. `to_world` is a transform from its intrinsic space to a second one."""
    entries = [{"name": name, "type": _AXIS_TYPES.get(name, "space")} for name in axes]
    entries = [
        entry | {"unit": "micrometer"} if entry["type"] == "space" else entry for entry in entries
    ]
    transform = {
        "type": "scale",
        "scale": list(scale),
        "input": {"path": "0"},
        "output": {"name": "own"},
    }
    multiscale = {
        "coordinateSystems": [{"name": name, "axes": entries} for name in ("world", "own")],
        "datasets": [{"path": "0", "coordinateTransformations": [transform]}],
    }
    if to_world:
        ends = {"input": {"name": "own"}, "output": {"name": "world"}}
        multiscale["coordinateTransformations"] = [to_world | ends]
    group = zarr.open_group(path, mode="w", zarr_format=3)
    group.create_array("0", data=pixels, chunks=chunks or pixels.shape, dimension_names=list(axes))
    group.attrs["ome"] = {"version": version, "multiscales": [multiscale]}
    return path


def zip_store(directory, path, prefix="", compression=zipfile.ZIP_STORED):
    """Move the store in `directory` into the archive `path`."""
    with zipfile.ZipFile(path, "w", compression) as archive:
        for file in sorted(directory.rglob("*")):
            archive.write(file, prefix + file.relative_to(directory).as_posix())
    shutil.rmtree(directory)
    return path


def write_n5_attributes(directory, **attributes):
    directory.mkdir(parents=True, exist_ok=True)
    file = directory / "attributes.json"
    file.write_text(
        json.dumps((json.loads(file.read_text()) if file.exists() else {}) | attributes)
    )


def write_n5_array(directory, pixels, chunks=None, **attributes):
    metadata = {
        "dimensions": pixels.shape[::-1],
        "blockSize": (chunks or pixels.shape)[::-1],
        "dataType": pixels.dtype.name,
        "compression": {"type": "gzip", "level": 1},
    }
    spec = {
        "driver": "n5",
        "kvstore": {"driver": "file", "path": f"{directory}/"},
        "metadata": metadata,
    }
    ts.open(spec, create=True).result().write(pixels.T).result()
    write_n5_attributes(directory, **attributes)


def write_bigdataviewer(
    path, views, voxel_size, container_suffix=".h5", chunks=None, affines=None, attribute="channel"
):
    """Write `views`, a list of levels by (time point, channel), which halve y and x.

    `affines` has the 3 x 4 registration of some views, which follows the calibration. With
    `attribute`, the second index is a tile or an angle instead.
    """
    container = path.with_name(f"pixels of {path.stem}{container_suffix}")
    root = Element("SpimData", version="0.2")
    SubElement(root, "BasePath", type="relative").text = "."
    sequence = SubElement(root, "SequenceDescription")
    kind = "n5" if container_suffix == ".n5" else "hdf5"
    loader = SubElement(sequence, "ImageLoader", format=f"bdv.{kind}")
    SubElement(loader, kind, type="relative").text = container.name
    setups, first = SubElement(sequence, "ViewSetups"), next(iter(views.values()))
    for channel in sorted({channel for _, channel in views}):
        setup = SubElement(setups, "ViewSetup")
        for tag, text in {
            "id": channel,
            "name": f"dye {channel * (attribute == 'channel')}",
        }.items():
            SubElement(setup, tag).text = str(text)
        SubElement(setup, "size").text = " ".join(map(str, first[0].shape[::-1]))
        size = SubElement(setup, "voxelSize")
        SubElement(size, "unit").text = "µm"
        SubElement(size, "size").text = " ".join(map(str, voxel_size[::-1]))
        SubElement(SubElement(setup, "attributes"), attribute).text = str(channel)
    registrations = SubElement(root, "ViewRegistrations")
    calibration = np.diag([*np.divide(voxel_size[::-1], voxel_size[-1]), 1])[:3]
    factors = [[2**index, 2**index, 1] for index in range(len(first))]
    for (time, channel), levels in views.items():
        view = SubElement(
            registrations, "ViewRegistration", timepoint=str(time), setup=str(channel)
        )
        for matrix in ((affines or {}).get((time, channel), np.eye(4)[:3]), calibration):
            affine = SubElement(SubElement(view, "ViewTransform", type="affine"), "affine")
            affine.text = " ".join(map(str, np.ravel(matrix)))
        if kind == "n5":
            write_n5_attributes(container / f"setup{channel}", downsamplingFactors=factors)
            for index, level in enumerate(levels):
                write_n5_array(
                    container / f"setup{channel}/timepoint{time}/s{index}", level, chunks
                )
            continue
        with h5py.File(container, "a") as file:
            file.require_dataset(f"s{channel:02}/resolutions", (len(first), 3), "f8")[:] = factors
            for index, level in enumerate(levels):
                name = f"t{time:05}/s{channel:02}/{index}/cells"
                file.create_dataset(name, data=level.view("i2"), chunks=chunks)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
    return container
