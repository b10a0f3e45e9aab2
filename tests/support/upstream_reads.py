"""The descriptors, read plans and chunks of a tensor, as the upstream server produces them."""

import json
import secrets
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pyarrow as pa
from biopb.tensor import ChunkBounds, TensorDescriptor, TensorTicket
from pyarrow import flight

from tests.support import reference

CHUNK_SCHEMA = pa.schema({"data": pa.binary(), "shape": pa.list_(pa.int64()), "dtype": pa.string()})
_REDUCTION_METHODS = {
    "": "nearest",
    "nearest": "nearest",
    "area": "area",
    "precompute": "precompute",
}


def make_server_error(message, code=None, reason=None):
    """Return a Flight error, with JSON details if `code` is set."""
    details = json.dumps({"code": code, "reason": reason}).encode() if code else b""
    return flight.FlightServerError(message, details)


@dataclass
class UpstreamTensor:
    """An in-memory tensor of `UpstreamServer`."""

    array_id: str
    pixels: np.ndarray
    axes: str | list[str]
    chunk: tuple[int, ...]
    scale: list[float] = field(default_factory=list)
    unit: list[str] = field(default_factory=list)
    # Stored levels as (advertised factors, pixels), including level 0. They are not validated.
    native: list = field(default_factory=list)
    metadata: dict = field(default_factory=dict)
    has_pyramid: bool = True
    describes_grid: bool = True
    version: bytes | None = field(default_factory=lambda: secrets.token_bytes(6))
    resident: bool = True
    # The remaining fields apply to uploads. `state` is None for other tensors.
    state: str | None = None
    reason: str = ""
    ttl_seconds: int | None = None
    uploaded_indices: set = field(default_factory=set)

    def build_descriptor(self):
        return TensorDescriptor(
            array_id=self.array_id,
            dim_labels=list(self.axes),
            shape=self.pixels.shape,
            chunk_shape=self.chunk if self.describes_grid else (),
            dtype=self.pixels.dtype.str,
            physical_scale=self.scale,
            physical_unit=self.unit,
            content_version=self.version,
            ttl_seconds=self.ttl_seconds,
        )

    def add_pyramid(self, descriptor):
        """Add the stored levels to `descriptor`, or computed levels if there are none."""
        for factors, pixels in self.native:
            descriptor.pyramid.add(
                scale_hint=factors, reduction_method="precompute", shape=pixels.shape, native=True
            )
        if self.native or not self.has_pyramid:
            return
        for factors in self._compute_pyramid_factors():
            shape = -(-np.array(self.pixels.shape) // factors)
            descriptor.pyramid.add(scale_hint=factors, reduction_method="nearest", shape=shape)

    def _compute_pyramid_factors(self):
        shape = np.array(self.pixels.shape)
        level_factors = [np.ones(self.pixels.ndim, int)]
        if self.pixels.ndim <= 1:
            return level_factors
        names = [label.lower() for label in self.axes]
        plane_axes = [names.index(name) for name in "yx"] if {"y", "x"} <= set(names) else [-2, -1]
        volume_axes = [*plane_axes, names.index("z")] if "z" in names else plane_axes
        for axes, max_pixels in ((plane_axes, 4_000_000), (volume_axes, 448**3)):
            factors = level_factors[-1].copy()
            while (sizes := -(-shape // factors)[axes]).prod() > max_pixels or sizes.max() > 4096:
                factors[axes] *= np.where(sizes > 448, 2, 1)
            if (factors != level_factors[-1]).any():
                level_factors.append(factors)
        return level_factors

    def plan_chunks(self, option, descriptor, with_stub):
        """Update `descriptor` to describe the read plan for `option`, and return its endpoints."""
        level_shape = np.array(self.pixels.shape)
        factors = np.array(option.scale_hint or [1] * len(level_shape))
        if len(factors) != len(level_shape) or (factors < 1).any():
            raise make_server_error("bad scale", "INVALID_ARGUMENT", "scale_rank")
        if (method := _REDUCTION_METHODS.get(option.reduction_method.lower())) is None:
            raise flight.FlightInternalError("Metadata error: unknown method")
        is_sliced = option.HasField("slice_hint")
        start = np.array(option.slice_hint.start) if is_sliced else np.zeros_like(level_shape)
        stop = np.array(option.slice_hint.stop) if is_sliced else level_shape
        if len(start) != len(level_shape):
            raise make_server_error("bad slice", "INVALID_ARGUMENT", "slice_rank")
        identity = [self.array_id, (self.version or b"").hex(), factors.tolist(), method]
        if method == "precompute" and factors.max() > 1:
            # All further coordinates, including the echoed slice, are in the stored level's pixels.
            level_shape = np.array(self._get_stored_level(factors).shape)
            start = start // factors
            stop = -(-stop // factors) if is_sliced else level_shape
            factors = np.ones_like(factors)
        if (stop > level_shape).any():
            raise make_server_error("slice out of range", "INVALID_ARGUMENT", "slice_out_of_range")
        step = np.minimum(np.array(self.chunk) * factors, level_shape)
        aligned_start = start // step * step
        aligned_stop = np.minimum(-(-stop // step) * step, level_shape)
        descriptor.shape[:] = -(-(aligned_stop - aligned_start) // factors)
        descriptor.chunk_shape[:] = -(-step // factors)
        if is_sliced:
            descriptor.slice_hint.start[:] = aligned_start
            descriptor.slice_hint.stop[:] = aligned_stop
        endpoints = []
        for index in product(*map(range, aligned_start // step, -(-aligned_stop // step))):
            chunk_start = np.array(index) * step
            bounds = ChunkBounds(
                start=(chunk_start - aligned_start) // factors,
                stop=-(-(np.minimum(chunk_start + step, level_shape) - aligned_start) // factors),
            )
            ticket = TensorTicket(chunk_id=json.dumps([*identity, index]).encode())
            if with_stub:
                ticket.chunk_ref.index[:] = index
            endpoints.append(
                flight.FlightEndpoint(
                    ticket.SerializeToString(), [], app_metadata=bounds.SerializeToString()
                )
            )
        if with_stub and endpoints:
            stub = TensorTicket()
            stub.chunk_ref.stub.identity = json.dumps(identity).encode()
            descriptor.ticket_stub = stub.SerializeToString()
        return endpoints

    def get_chunk_box(self, index, shape, factors):
        """Return the box of an array of `shape` from which the chunk `index` is computed."""
        if len(index) != len(shape):
            raise make_server_error("bad grid index")
        steps = np.minimum(np.array(self.chunk) * factors, shape)
        if (np.array(index) * steps >= shape).any():
            raise make_server_error("bad grid index")
        return tuple(slice(i * step, (i + 1) * step) for i, step in zip(index, steps, strict=True))

    def read_chunk(self, factors, method, index):
        """Return the chunk `index` of a level as a record batch."""
        source = self.pixels
        if method == "precompute" and max(factors) > 1:
            source, factors = self._get_stored_level(factors), [1] * len(factors)
        pixels = reference.downsample_reference(
            source[self.get_chunk_box(index, source.shape, factors)], factors, method
        )
        row = {"data": [pixels.tobytes()], "shape": [pixels.shape], "dtype": [pixels.dtype.str]}
        return pa.record_batch(row, CHUNK_SCHEMA)

    def _get_stored_level(self, factors):
        for advertised_factors, pixels in self.native:
            if list(advertised_factors) == list(factors):
                return pixels
        raise flight.FlightInternalError("Metadata error: no such level")
