"""The positions of the members of a plate or a mosaic, as its metadata states them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from napari_biotensor.core.metadata.ome_parsing import Metadata

LAYOUT_KEY = "member_layout"
# The key in a virtual tensor's metadata that maps each image or file that it lacks to the reason.
OMITTED_MEMBERS = "omitted_members"


@dataclass(frozen=True)
class MemberLayout:
    """The images that make up a plate or a mosaic. Pixels outside all of them are 0.

    Attributes
    ----------
    names : tuple of str
        Name of each member. In a plate, this is its id within the file, such as "B/3/0".
    boxes : tuple of tuple of int
        Top, left, height and width of each member, in pixels of level 0. Where members overlap,
        the last one is shown.
    row_names : tuple of str
        The rows of a plate; empty for a mosaic.
    column_names : tuple of str
        The columns of a plate; empty for a mosaic.
    well_pitch : tuple of int
        The distance between the wells of a plate, along y and x; empty for a mosaic.
    """

    names: tuple[str, ...]
    boxes: tuple[tuple[int, ...], ...]
    row_names: tuple[str, ...] = ()
    column_names: tuple[str, ...] = ()
    well_pitch: tuple[int, ...] = ()

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """The y and x of each member's first pixel."""
        return np.array(self.boxes, np.int64)[:, :2]

    @cached_property
    def stops(self) -> NDArray[np.int64]:
        """The y and x after each member's last pixel."""
        return self.starts + np.array(self.boxes, np.int64)[:, 2:]

    @cached_property
    def members_by_well(self) -> dict[tuple[int, int], list[int]]:
        """The indices of the members in each row and column of a plate."""
        members: dict[tuple[int, int], list[int]] = {}
        wells = (self.starts // self.well_pitch).tolist() if self.well_pitch else []
        for index, (row, column) in enumerate(wells):
            members.setdefault((row, column), []).append(index)
        return members

    def find_member(self, y: int, x: int) -> int | None:
        """Return the index of the member that is shown at a pixel of level 0, or None.

        Parameters
        ----------
        y : int
            Row of the pixel.
        x : int
            Column of the pixel.
        """
        indices = np.flatnonzero(((self.starts <= (y, x)) & (self.stops > (y, x))).all(axis=1))
        return int(indices[-1]) if len(indices) else None


def serialize_layout(layout: MemberLayout) -> Metadata:
    return {LAYOUT_KEY: {name: getattr(layout, name) for name in layout.__dataclass_fields__}}


def parse_layout(metadata: Metadata) -> MemberLayout | None:
    """Return the layout in `metadata`, or None if it has no valid one."""
    try:
        entry = metadata[LAYOUT_KEY]
        boxes = np.array(entry["boxes"], np.int64).reshape(len(entry["names"]), 4)
        layout = MemberLayout(
            tuple(map(str, entry["names"])),
            tuple(map(tuple, boxes.tolist())),
            tuple(map(str, entry["row_names"])),
            tuple(map(str, entry["column_names"])),
            tuple(map(int, entry["well_pitch"])),
        )
        is_valid = boxes.min() >= 0 and boxes[:, 2:].min() > 0
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    if layout.well_pitch:
        grid_shape = len(layout.row_names), len(layout.column_names)
        is_valid = is_valid and len(layout.well_pitch) == 2 and min(layout.well_pitch) > 0
        is_valid = is_valid and (layout.starts // layout.well_pitch < grid_shape).all()
    return layout if is_valid else None
