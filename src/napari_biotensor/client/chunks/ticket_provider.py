"""Get tickets for the chunks of one level, with as few requests as the server allows."""

import math
from collections.abc import Sequence

from napari_biotensor.client.tensor_info import TensorInfo, make_content_changed_error
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.core import grid
from napari_biotensor.core.grid import Box, Index
from napari_biotensor.core.pyramid import Level
from napari_biotensor.errors import IncompatibleServerError
from napari_biotensor.protocol import extensions, tickets, wire_pb2
from napari_biotensor.protocol.chunks.plain import is_valid_chunk_size

# Limit on (chunks in the bounding box) / (requested chunks) for planning in a single request.
_MAX_BOUNDING_BOX_RATIO = 4


class TicketProvider:
    """The chunk grid and the tickets of one level. The constructor requests a plan."""

    def __init__(self, connection: Connection, info: TensorInfo, level: Level) -> None:
        self._connection = connection
        self._info = info
        self._level = level
        self._stub = b""
        self._tickets: dict[Index, bytes] = {}
        self._fetch_initial_plan()

    def _fetch_initial_plan(self) -> None:
        """Plan the first chunk, or the entire level if a slice would be ambiguous."""
        level = self._level
        # Other servers use two different units for the slices of a stored level.
        supports_slices = self._connection.supports(extensions.NATIVE_SLICES)
        needs_full_plan = level.native and level.is_reduced and not supports_slices
        first_pixel = grid.make_full_box((1,) * len(level.shape))
        plan = self._fetch_plan(None if needs_full_plan else first_pixel)
        first_chunk_box, _ = plan[0]
        self.chunk_shape = grid.get_box_shape(first_chunk_box)
        if not is_valid_chunk_size(self.chunk_shape, self._info.dtype):
            raise self._make_plan_error(f"chunk_shape={self.chunk_shape} is empty or too large")
        self._tickets = self._index_tickets(plan)
        if needs_full_plan:
            self._stub = b""
            expected_count = math.prod(grid.ceil_div(level.shape, self.chunk_shape))
            if len(self._tickets) != expected_count:
                raise self._make_plan_error(
                    f"{len(self._tickets)} chunks; expected {expected_count} "
                    f"for the advertised shape {level.shape}"
                )

    def get_tickets(self, indices: Sequence[Index]) -> list[bytes]:
        """Return one ticket for each chunk in `indices`, requesting plans if necessary."""
        if self._stub:
            return [self._stub + tickets.encode_indices([index]) for index in indices]
        tickets_by_index = {
            index: self._tickets[index] for index in indices if index in self._tickets
        }
        if missing := [index for index in indices if index not in tickets_by_index]:
            # Sparse chunks are planned one by one, because their bounding box may be huge.
            bounding_count = math.prod(grid.get_box_shape(grid.get_bounding_box(missing)))
            is_dense = bounding_count <= _MAX_BOUNDING_BOX_RATIO * len(missing)
            groups = [missing] if is_dense else [[index] for index in missing]
            for group in groups:
                box = grid.upscale_box(
                    grid.get_bounding_box(group), self.chunk_shape, self._level.shape
                )
                tickets_by_index |= self._index_tickets(self._fetch_plan(box))
        for index in indices:
            if index not in tickets_by_index:
                raise self._make_plan_error(f"no ticket for chunk {index}")
        return [tickets_by_index[index] for index in indices]

    def _fetch_plan(self, box: Box | None) -> list[tuple[Box, bytes]]:
        """Return the box and the complete ticket of each chunk in `box`, or in the entire level."""
        info, level = self._info, self._level
        descriptor, flight_info = self._connection.plan_chunks(
            info.array_id,
            box and grid.upscale_box(box, level.factors, info.shape),
            level,
            with_stub=self._connection.supports(extensions.TICKET_STUBS),
        )
        if descriptor.content_version != (info.content_version or b""):
            raise make_content_changed_error(info)
        self._stub = descriptor.ticket_stub
        box_start = grid.get_box_start(box) if box else (0,) * len(level.shape)
        plan = []
        for endpoint in flight_info.endpoints:
            bounds = self._connection.parse_message(
                wire_pb2.ChunkBounds, endpoint.app_metadata or b""
            )
            if not len(bounds.start) == len(bounds.stop) == len(box_start):
                raise self._make_plan_error(f"chunk bounds do not have ndim={len(box_start)}")
            # The bounds are relative to the start of `box`.
            chunk_box = grid.to_relative_box(
                grid.make_box(bounds.start, bounds.stop), [-start for start in box_start]
            )
            plan.append((chunk_box, self._stub + endpoint.ticket.ticket))
        if not plan:
            raise self._make_plan_error("no chunks")
        return plan

    def _index_tickets(self, plan: list[tuple[Box, bytes]]) -> dict[Index, bytes]:
        """Return the tickets of `plan` by chunk index."""
        tickets_by_index = {}
        for box, ticket in plan:
            index = tuple(span.start for span in grid.get_chunk_ranges(box, self.chunk_shape))
            if box != grid.get_chunk_box(index, self.chunk_shape, self._level.shape):
                raise self._make_plan_error(
                    f"chunk {index} is not aligned to chunk_shape={self.chunk_shape}"
                )
            tickets_by_index[index] = ticket
        return tickets_by_index

    def _make_plan_error(self, detail: str) -> IncompatibleServerError:
        return IncompatibleServerError(
            f"{self._connection.link} sent an invalid plan for array_id={self._info.array_id!r} "
            f"({detail}): report this to its administrator."
        )
