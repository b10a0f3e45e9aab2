"""Read part of a member of a ZIP archive. `zipfile` would read all that precedes it."""

import struct
from zipfile import ZipFile, ZipInfo

from napari_biotensor.formats.io import raw
from napari_biotensor.formats.io.handle_pool import acquire_handle

# The lengths of the name and of the extra field end the local header of a member.
_LOCAL_HEADER = struct.Struct("<26xHH")


def find_data_offset(path: str, entry: ZipInfo) -> int:
    """Return the offset in the archive at `path` of the content of `entry`."""
    lengths = _LOCAL_HEADER.unpack(raw.read_range(path, entry.header_offset, _LOCAL_HEADER.size))
    return entry.header_offset + _LOCAL_HEADER.size + int(sum(lengths))


def read_member(path: str, entry: ZipInfo, span: slice = slice(None)) -> bytes:
    """Return the bytes `span` of the content of `entry`."""
    if entry.compress_type:
        with acquire_handle(ZipFile, path) as archive:
            return archive.read(entry)[span]
    start, stop, _ = span.indices(entry.file_size)
    return raw.read_range(path, find_data_offset(path, entry) + start, max(0, stop - start))
