"""The file in an offline copy that holds the annotations of its original."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from napari_biotensor.protocol.wire_pb2 import RoiAnnotation
from napari_biotensor.system.json_files import read_json_record, write_json_record

FILE_NAME = "biotensor-annotations.json"
_FORMAT_VERSION = 1


def write_annotation_file(
    store: Path, messages_by_field: Mapping[str, Sequence[RoiAnnotation]]
) -> None:
    annotations = {
        field: list(map(json_format.MessageToDict, messages))
        for field, messages in messages_by_field.items()
    }
    write_json_record(store / FILE_NAME, _FORMAT_VERSION, {"annotations": annotations})


def read_annotation_file(store: Path) -> dict[str, list[RoiAnnotation]]:
    """Return the annotations by the field of their tensor; none if the file is unreadable."""

    def parse_annotations(fields: dict[str, Any]) -> dict[str, list[RoiAnnotation]]:
        return {
            field: [json_format.ParseDict(entry, RoiAnnotation()) for entry in entries]
            for field, entries in fields["annotations"].items()
        }

    try:
        return read_json_record(store / FILE_NAME, _FORMAT_VERSION, parse_annotations)
    except (OSError, ValueError, json_format.ParseError):
        return {}
