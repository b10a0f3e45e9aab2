"""Signing and parsing of tickets. A ticket is self-contained, and needs no server state."""

import hmac
import time
from collections.abc import Sequence

from napari_biotensor.core import grid
from napari_biotensor.core.grid import Index
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.protocol import tickets
from napari_biotensor.protocol.extensions import MAX_CHUNKS_PER_TICKET
from napari_biotensor.protocol.wire_pb2 import (
    ChunkAddress,
    ChunkGrant,
    RoiGrant,
    RoiRead,
    TensorTicket,
)
from napari_biotensor.server.tensors.content_version import make_stale_error
from napari_biotensor.server.tensors.served_tensor import ServedLevel, ServedTensor

_GRANT_TTL_SECONDS = 24 * 3600


def make_signed_stub(address: bytes, chunk_ranges: Sequence[range], token: str | None) -> bytes:
    """Return a ticket stub that grants access to the chunks in `chunk_ranges` without `token`."""
    grant = ChunkGrant(
        window_start=[chunk_range.start for chunk_range in chunk_ranges],
        window_stop=[chunk_range.stop for chunk_range in chunk_ranges],
        expires_at=int(time.time()) + _GRANT_TTL_SECONDS,
    )
    # The wire field `seal` holds the signature.
    grant.seal = _compute_signature(address, grant, token or "")
    return tickets.encode_stub(address, grant)


def make_signed_roi_ticket(array_id: str, token: str | None) -> bytes:
    """Return a ticket that grants access to the annotations of `array_id` without `token`."""
    expires_at = int(time.time()) + _GRANT_TTL_SECONDS
    signature = _compute_roi_signature(array_id, expires_at, token or "")
    request = RoiRead(array_id=array_id, grant=RoiGrant(expires_at=expires_at, seal=signature))
    return TensorTicket(roi_read=request).SerializeToString()


def parse_ticket(ticket: TensorTicket) -> tuple[ChunkAddress, list[Index]]:
    """Return the level address and the chunk indices of `ticket`."""
    if ticket.HasField("chunk_ref"):
        address = ChunkAddress.FromString(ticket.chunk_ref.stub.identity)
        coordinates = ticket.chunk_ref.index
    else:
        address = ChunkAddress.FromString(ticket.chunk_id)
        coordinates = address.index
    ndim = len(address.chunk_shape)
    if ndim == 0:
        return address, [()]
    chunk_count, remainder = divmod(len(coordinates), ndim)
    if remainder or not 0 < chunk_count <= MAX_CHUNKS_PER_TICKET:
        raise InvalidRequestError(
            f"A ticket must have 1 to {MAX_CHUNKS_PER_TICKET:,} chunk indices of length {ndim}; "
            f"got {len(coordinates):,} coordinates.",
            "bad_ticket",
        )
    starts = range(0, len(coordinates), ndim)
    return address, [tuple(coordinates[start : start + ndim]) for start in starts]


def resolve_level(
    address: ChunkAddress, indices: Sequence[Index], served: ServedTensor
) -> ServedLevel:
    """Return the level of `served` at `address`. Raise unless it has the chunks `indices`."""
    level = served.get_level(address.factors, address.method)
    chunk_shape = tuple(address.chunk_shape)
    max_shape = tuple(map(max, level.chunk_shape, level.tile_shape))
    if len(chunk_shape) != len(max_shape) or chunk_shape != grid.clip_chunk_shape(
        chunk_shape, max_shape
    ):
        raise make_stale_error()
    grid_shape = grid.ceil_div(level.level.shape, chunk_shape)
    for index in indices:
        if any(coordinate >= size for coordinate, size in zip(index, grid_shape, strict=True)):
            raise InvalidRequestError(
                f"The chunk index {index} is outside the grid of shape {grid_shape}.", "bad_ticket"
            )
    return level


def has_valid_grant(ticket: TensorTicket, token: str) -> bool:
    """Return whether `ticket` has an unexpired grant, signed with `token`, for all it reads."""
    if ticket.features_of:  # It can be appended to any signed ticket.
        return False
    if ticket.HasField("roi_read"):
        roi_grant = ticket.roi_read.grant
        signature = _compute_roi_signature(ticket.roi_read.array_id, roi_grant.expires_at, token)
        return hmac.compare_digest(roi_grant.seal, signature) and time.time() < roi_grant.expires_at
    address, grant = ticket.chunk_ref.stub.identity, ticket.chunk_ref.stub.grant
    if not hmac.compare_digest(grant.seal, _compute_signature(address, grant, token)):
        return False
    if time.time() >= grant.expires_at:
        return False
    _, indices = parse_ticket(ticket)
    return all(
        start <= coordinate < stop
        for index in indices
        for start, coordinate, stop in zip(
            grant.window_start, index, grant.window_stop, strict=True
        )
    )


def _compute_signature(address: bytes, grant: ChunkGrant, token: str) -> bytes:
    payload = repr((address, list(grant.window_start), list(grant.window_stop), grant.expires_at))
    return hmac.digest(token.encode(), payload.encode(), "sha256")


def _compute_roi_signature(array_id: str, expires_at: int, token: str) -> bytes:
    return hmac.digest(token.encode(), repr(("rois", array_id, expires_at)).encode(), "sha256")
