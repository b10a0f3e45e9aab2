"""Transfer payloads through shared memory, from a server that the same user runs. Linux only.

The client reserves a buffer for one call, and identifies it in the ticket's options. The server
writes the payloads to it consecutively. One that it cannot write there is sent over gRPC.
"""

import mmap
import os
import re
import secrets
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from threading import Semaphore

import numpy as np

from napari_biotensor.core.grid import Pixels
from napari_biotensor.protocol import wire_pb2
from napari_biotensor.protocol.chunks.codecs import ByteArray
from napari_biotensor.system.allocator import create_memfd, supports_memfd

BUFFER_BYTES = 16 * 2**20
# The first access to a page is slow, so the client and the server both reuse a few buffers.
_MAX_BUFFERS = 6
_SECRET_PATTERN = re.compile(r"biotensor-[0-9a-f]{32}")


class SharedMemoryBuffer:
    """A memfd that the client creates and reads, and that the server writes."""

    def __init__(self) -> None:
        secret = f"biotensor-{secrets.token_hex(16)}"
        descriptor = create_memfd(secret)
        weakref.finalize(self, os.close, descriptor)
        os.ftruncate(descriptor, BUFFER_BYTES)
        self._memory = mmap.mmap(descriptor, BUFFER_BYTES)
        self._read_offset = 0
        self.handle = wire_pb2.SharedMemoryHandle(
            process=os.getpid(), descriptor=descriptor, secret=secret
        )

    def rewind(self) -> None:
        self._read_offset = 0

    def read_next(self, nbytes: int) -> ByteArray:
        """Return a view of the next `nbytes` bytes, which is valid until the buffer is reused."""
        view = np.frombuffer(self._memory, np.uint8, nbytes, self._read_offset)
        self._read_offset += nbytes
        return view


class SharedMemoryPool:
    """The client's idle buffers."""

    def __init__(self) -> None:
        self._idle_buffers: deque[SharedMemoryBuffer] = deque(maxlen=_MAX_BUFFERS)

    @contextmanager
    def acquire_buffer(self) -> Iterator[SharedMemoryBuffer]:
        """Yield a buffer. After an exception it is dropped: the server may still write to it."""
        try:
            buffer = self._idle_buffers.pop()
        except IndexError:
            buffer = SharedMemoryBuffer()
        buffer.rewind()
        yield buffer
        self._idle_buffers.append(buffer)


class SharedMemoryWriter:
    """Appends payloads to a client's buffer, in the server."""

    def __init__(self, memory: mmap.mmap) -> None:
        self._memory = memory
        self._write_offset = 0

    def write_payloads(self, payloads: Sequence[Pixels]) -> bool:
        """Append `payloads` if they all fit, and return whether they did."""
        if self._write_offset + sum(payload.nbytes for payload in payloads) > len(self._memory):
            return False
        for payload in payloads:
            np.ndarray(payload.shape, payload.dtype, self._memory, self._write_offset)[...] = (
                payload
            )
            self._write_offset += payload.nbytes
        return True


class SharedMemoryMapper:
    """Maps clients' buffers in the server, a bounded number at a time."""

    def __init__(self) -> None:
        self._available_slots = Semaphore(_MAX_BUFFERS)

    @contextmanager
    def open_writer(
        self, handle: wire_pb2.SharedMemoryHandle
    ) -> Iterator[SharedMemoryWriter | None]:
        """Yield a writer for the buffer `handle`, or None if it cannot be mapped."""
        if not self._available_slots.acquire(blocking=False):
            yield None
            return
        try:
            memory = _map_client_buffer(handle.process, handle.descriptor, handle.secret)
            yield None if memory is None else SharedMemoryWriter(memory)
        finally:
            self._available_slots.release()


@lru_cache(_MAX_BUFFERS)
def _map_client_buffer(pid: int, descriptor: int, secret: str) -> mmap.mmap | None:
    """Map a client's file. Return None unless it is a memfd named `secret` that this user owns."""
    if not (supports_memfd() and _SECRET_PATTERN.fullmatch(secret)):
        return None
    try:
        with ExitStack() as stack:
            # O_PATH does not open the file itself: `descriptor` may refer to any file by now.
            path_descriptor = os.open(f"/proc/{pid}/fd/{descriptor}", os.O_PATH)
            stack.callback(os.close, path_descriptor)
            path = f"/proc/self/fd/{path_descriptor}"
            is_same_user = os.fstat(path_descriptor).st_uid == os.getuid()
            if not is_same_user or os.readlink(path) != f"/memfd:{secret} (deleted)":
                return None
            return mmap.mmap(stack.enter_context(open(path, "r+b", 0)).fileno(), BUFFER_BYTES)
    except (OSError, ValueError):
        return None
