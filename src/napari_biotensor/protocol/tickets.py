"""Encode the bundled server's chunk tickets, which the client can build without a plan."""

from collections.abc import Iterable

from napari_biotensor.core.grid import Index, Shape
from napari_biotensor.core.pyramid import Level
from napari_biotensor.protocol.wire_pb2 import (
    ChunkAddress,
    ChunkGrant,
    ChunkOptions,
    ChunkRef,
    TensorTicket,
    TicketStub,
)


def encode_address(array_id: str, version: bytes | None, level: Level, chunk_shape: Shape) -> bytes:
    """Return the serialized `ChunkAddress` that identifies the chunk grid of `level`."""
    return ChunkAddress(
        array_id=array_id,
        content_version=version or b"",
        factors=level.factors,
        method=level.method,
        chunk_shape=chunk_shape,
    ).SerializeToString()


def encode_chunk_ticket(address: bytes, index: Index) -> bytes:
    """Return the ticket of the chunk at `index` in the grid `address`."""
    chunk_id = address + ChunkAddress(index=index).SerializeToString()
    return TensorTicket(chunk_id=chunk_id).SerializeToString()


def encode_stub(address: bytes, grant: ChunkGrant | None = None) -> bytes:
    """Return the ticket prefix that all chunks of the grid `address` share."""
    reference = ChunkRef(stub=TicketStub(identity=address, grant=grant))
    return TensorTicket(chunk_ref=reference).SerializeToString()


def encode_indices(indices: Iterable[Index]) -> bytes:
    """Return the suffix that turns any server's ticket stub into a ticket for `indices`."""
    reference = ChunkRef(index=[i for index in indices for i in index])
    return TensorTicket(chunk_ref=reference).SerializeToString()


def encode_options(options: ChunkOptions) -> bytes:
    """Return the suffix that makes a ticket request encoded chunks."""
    return TensorTicket(options=options).SerializeToString()
