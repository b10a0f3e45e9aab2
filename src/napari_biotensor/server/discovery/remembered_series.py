"""The patterns of the series that a user has opened, which are listed with their directories."""

import logging
from pathlib import Path

from napari_biotensor.system.json_files import read_json_record, write_json_record

_FORMAT_VERSION = 1

logger = logging.getLogger(__name__)


class RememberedSeries:
    """The file `series.json` of a state directory. Other servers may change it too."""

    def __init__(self, state_directory: Path) -> None:
        self._file = state_directory / "series.json"

    def list_paths(self) -> list[str]:
        try:
            return read_json_record(
                self._file, _FORMAT_VERSION, lambda fields: list(map(str, fields["paths"]))
            )
        except FileNotFoundError:
            return []
        except (OSError, ValueError) as error:
            logger.warning("Cannot read the remembered series from %s: %s", self._file, error)
            return []

    def add_path(self, path: str) -> None:
        if path not in (paths := self.list_paths()):
            self._write_paths([*paths, path])

    def remove_path(self, path: str) -> None:
        self._write_paths([other for other in self.list_paths() if other != path])

    def _write_paths(self, paths: list[str]) -> None:
        try:
            write_json_record(self._file, _FORMAT_VERSION, {"paths": paths})
        except OSError as error:
            logger.warning("Cannot write the remembered series to %s: %s", self._file, error)
