"""Choose the files of a series on this computer, and propose their pattern."""

import os
from collections.abc import Sequence

from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.formats.registry import detect_format_by_name
from napari_biotensor.protocol.series.proposal import describe_selection, propose_pattern


def propose_series(paths: Sequence[str]) -> tuple[str, list[str], str]:
    """Return the directory, its file names, and the pattern of the files `paths`.

    One path, of a directory or a file in it, stands for all images of that directory.
    """
    directories = {path if os.path.isdir(path) else os.path.dirname(path) for path in paths}
    if len(directories) != 1:
        raise InvalidRequestError("The files of a series must be in one folder.")
    names = os.listdir(directory := directories.pop())
    if len(paths) > 1:
        return directory, names, describe_selection(set(map(os.path.basename, paths)), names)
    image_names = [name for name in names if name[0] != "." and detect_format_by_name(name)]
    return directory, names, propose_pattern(image_names)
