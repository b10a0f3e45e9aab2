"""The edits of one label set: recording them from a window of its pixels, and saving them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from threading import Event

import numpy as np

from napari_biotensor.client.api import Client
from napari_biotensor.client.tensor_info import TensorInfo
from napari_biotensor.client.uploads.label_content import add_label_content
from napari_biotensor.client.uploads.versions import LabelPatch, LabelVersion
from napari_biotensor.client.uploads.workflow import UploadRequest, run_upload, warn_and_accept
from napari_biotensor.core import grid
from napari_biotensor.core.grid import Box, Index, Pixels
from napari_biotensor.core.label_sets import get_label_set_layout
from napari_biotensor.errors import UploadError
from napari_biotensor.layers.editing.journal import (
    TILE_SIZE,
    EditJournal,
    JournalHeader,
    decode_tile,
    open_abandoned_journals,
)
from napari_biotensor.protocol.array_ids import LABELS_MARKER, get_short_name

_VERSION_NAME_PATTERN = re.compile(r"(?P<stem>.*?)(?: v(?P<number>\d{1,9}))?", re.DOTALL)


@dataclass(eq=False)
class EditWindow:
    """One plane's tiles in `box`. Each array has two axes."""

    box: Box
    base: Pixels
    # The labels as they are in the journal.
    recorded: Pixels


class EditSession:
    """Edits `base`, a label set of `image`. Both must include their metadata.

    With `resume`, it continues an abandoned journal of that set, if there is one.
    """

    def __init__(
        self, client: Client, base: TensorInfo, image: TensorInfo, *, resume: bool = True
    ) -> None:
        self._client, self._image = client, image
        self.version = LabelVersion(client.connection, base, image)
        self._tile_shape = (*(1,) * (self.version.ndim - 2), TILE_SIZE, TILE_SIZE)
        header = make_journal_header(client, base, image)
        self.journal = (resume and _find_journal(header, image.array_id)) or EditJournal(header)
        tiles = map(decode_tile, self.journal.get_contents()[1].values())
        # No label that has been painted is larger.
        self.max_painted_label = max((int(tile.max()) for tile in tiles), default=0)

    def read_base(self, box: Box) -> tuple[Box, Pixels]:
        """Return the tiles that cover `box`, which is in one plane. This is thread-safe."""
        tile_box = tuple(
            slice(r.start, r.stop) for r in grid.get_chunk_ranges(box, self._tile_shape)
        )
        box = grid.upscale_box(tile_box, self._tile_shape, self.version.shape)
        pixels = self.version.read_base(box).reshape(grid.get_box_shape(box)[-2:])
        # New labels may not fit the dtype of the base.
        return box, pixels.astype(np.promote_types(pixels.dtype, np.uint32), copy=False)

    def open_window(self, box: Box, base: Pixels) -> EditWindow:
        """Return the result of `read_base` with the edits so far."""
        window = EditWindow(box, base, base.copy())
        contents = self.journal.get_contents()[1]
        for index, part in self._list_tiles(window):
            if index in contents:
                tile = decode_tile(contents[index])[grid.make_full_box(grid.get_box_shape(part))]
                np.copyto(window.recorded[part], tile.data, "unsafe", ~np.ma.getmaskarray(tile))
        return window

    def record_edits(self, window: EditWindow, labels: Pixels) -> None:
        """Write the tiles in which `labels`, the window's current pixels, have changed."""
        tiles = {}
        for index, part in self._list_tiles(window):
            if not np.array_equal(labels[part], window.recorded[part]):
                tile = window.recorded[part] = labels[part]
                tiles[index] = np.ma.MaskedArray(tile, tile == window.base[part])
                self.max_painted_label = max(self.max_painted_label, int(tile.max()))
        if tiles:
            self.journal.write_tiles(tiles)

    def save_version(
        self,
        progress: Callable[[int, int], None] | None = None,
        cancel: Event | None = None,
        confirm: Callable[[str], bool] = warn_and_accept,
    ) -> tuple[TensorInfo, int]:
        """Upload the edits under the next free name. Also return the journal's saved revision."""
        connection, image = self._client.connection, self._image
        revision, contents = self.journal.get_contents()
        patches = [self._make_patch(index, content) for index, content in contents.items()]
        version = LabelVersion(connection, self.version.base, image, patches)
        match = _VERSION_NAME_PATTERN.fullmatch(get_short_name(version.base.array_id))
        assert match
        request = UploadRequest("", version.to_upload_array(), None, (), None)
        request = add_label_content(connection, request, version)
        for number in count(int(match["number"] or 1) + 1):
            array_id = f"{image.array_id}{LABELS_MARKER}{match['stem']} v{number}"
            try:
                info = run_upload(
                    connection,
                    replace(request, array_id=array_id),
                    resume=False,
                    progress=progress,
                    cancel=cancel,
                    confirm=confirm,
                )
                break
            except UploadError as error:
                if error.reason not in ("name_taken", "name_pending"):
                    raise
        return info, revision

    def _list_tiles(self, window: EditWindow) -> list[tuple[Index, Box]]:
        start = grid.get_box_start(window.box)
        tiles = grid.iter_tiles(window.box, self._tile_shape)
        return [(index, grid.to_relative_box(box, start)[-2:]) for index, box in tiles]

    def _make_patch(self, index: Index, content: bytes) -> LabelPatch:
        tile_box = grid.get_chunk_box(index, self._tile_shape, self.version.shape)

        def read_box(box: Box) -> Pixels:
            part = grid.to_relative_box(box, grid.get_box_start(tile_box))
            return decode_tile(content).reshape(self._tile_shape)[part]

        return LabelPatch(tile_box, read_box, int(decode_tile(content).max()))


def make_journal_header(client: Client, base: TensorInfo, image: TensorInfo) -> JournalHeader:
    _, shape = get_label_set_layout(image.dim_labels, image.shape)
    content_version = (base.content_version or b"").hex()
    return JournalHeader(base.array_id, get_journal_address(client), content_version, list(shape))


def get_journal_address(client: Client) -> str:
    """Return the `JournalHeader.address` of the client's server."""
    return "" if client.connection.is_own_server else client.connection.link.address


def _find_journal(header: JournalHeader, image_id: str) -> EditJournal | None:
    for journal in open_abandoned_journals(image_id):
        if journal.header.is_same_set(header):
            return journal
        journal.close()
    return None
