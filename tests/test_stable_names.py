"""Names that other programs depend on: source ids, wire names, options and `--json` keys."""

import json
import subprocess

import numpy as np
import pytest
import typer
from pyarrow import flight

from napari_biotensor.cli import app
from napari_biotensor.formats import registry
from tests.support import servers

CONNECTION_OPTIONS = "--token-file --tls-ca --tls-fingerprint --allow-plaintext"
OPTIONS = {
    "view": "--screenshot",
    "serve": "--host --port --writable --allow-add --copy-personal-work --state-dir --token-file "
    "--no-token --tls-cert --tls-key --s3-profile --s3-region --s3-endpoint",
    "ls": f"--search --json {CONNECTION_OPTIONS}",
    "info": f"--image --json {CONNECTION_OPTIONS}",
    "get": f"--level --region --image {CONNECTION_OPTIONS}",
    "put": f"--name --labels --image --axes --ttl --resume {CONNECTION_OPTIONS}",
    "unattached": f"--relink --to --delete --json {CONNECTION_OPTIONS}",
    "cache": "--size --on --clear",
}


def run_json_command(*arguments):
    return json.loads(subprocess.check_output(servers.build_command(*arguments, "--json")))


@pytest.mark.parametrize(
    ("file_name", "prefix"),
    [
        ("a.tif", "tiff"),
        ("a.czi", "czi"),
        ("a.nd2", "nd2"),
        ("a.lif", "lif"),
        ("a.ims", "imaris"),
        ("a.h5", "hdf5"),
        ("a.nii", "nifti"),
        ("a.mrc", "mrc"),
        ("a.dcm", "dicom"),
        ("a.npy", "npy"),
        ("a.png", "picture"),
        ("a.bmp", "pillow"),
        ("a.ozx", "zip"),
        ("a.oib", "olympus"),
        ("a.dv", "deltavision"),
        ("a.nrrd", "nrrd"),
        ("a.mgz", "mgh"),
        ("a.onnx", "onnx"),
        ("a.index", "tensorflow"),
    ],
)
def test_source_id_prefixes(file_name, prefix):
    assert registry.detect_format_by_name(file_name).name == prefix


def test_action_and_extension_names(start_server):
    running = start_server(token=None)
    with flight.connect(running.url) as client:
        assert {action.type for action in client.list_actions()} == {
            *("health", "catalog_children", "chunk_locate", "cache_stats", "add_source"),
            *("remove_source", "resolve", "add_tensor", "set_upload_status", "upload_chunks"),
            *("unattached_work", "relink_work", "delete_work", "roi_prune"),
        }
    assert set(running.client.health()["extensions"]) >= {
        *("chunk_lists", "native_slices", "upload_metadata", "upload_chunks", "encoded_chunks")
    }
    columns = running.client.query("FROM source_index").column_names
    assert columns == ["source_id", "folder", "place", "words"]


def test_command_and_option_names():
    assert {
        name: " ".join(
            parameter.opts[0]
            for parameter in command.params
            if parameter.param_type_name == "option" and not parameter.hidden
        )
        for name, command in typer.main.get_command(app).commands.items()
    } == OPTIONS


def test_json_output(start_server):
    running = start_server(writable=True)
    info = running.client.upload(
        np.ones((4, 5), "u2"), "a", dim_labels="yx", physical_scale=(2, 3), physical_unit="µm"
    )
    common = {
        "array_id": "scratch/@fields/a",
        "link": info.link,
        "dim_labels": ["y", "x"],
        "shape": [4, 5],
        "dtype": "uint16",
    }
    assert run_json_command("ls", running.url) == [
        common | {"name": "scratch/@fields/a", "source_url": "scratch://scratch"}
    ]
    described = run_json_command("info", info.link)
    assert "multiscales" in described.pop("metadata")
    assert described == common | {
        "chunk_shape": [4, 5],
        "pyramid": [
            {
                "factors": [1, 1],
                "method": "nearest",
                "shape": [4, 5],
                "native": False,
                "chunk_shape": [4, 5],
            }
        ],
        "physical_scale": [2, 3],
        "physical_unit": ["µm", "µm"],
        "content_version": info.content_version.hex(),
        "upload_status": {
            "state": "READY",
            "expected_chunks": 1,
            "uploaded_chunks": 1,
            "reason": "",
        },
        "is_resident": True,
        "ttl_seconds": None,
        "source_name": "",
        "has_siblings": False,
    }
