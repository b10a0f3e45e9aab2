"""The mutable state that connections share."""

import os
from dataclasses import dataclass, field
from functools import cache
from typing import Protocol

from napari_biotensor.client.chunks.cache import ChunkCache
from napari_biotensor.client.scheduling.traffic import ServerTraffic
from napari_biotensor.protocol.chunks.shared_memory import SharedMemoryPool
from napari_biotensor.protocol.links import Link
from napari_biotensor.system.thread_pool import DaemonThreadPool


class ServerSupervisor(Protocol):
    """Runs a server for this process, and restarts it when it exits."""

    def ensure_running(self, *, after_failure: bool) -> Link | None:
        """Return the running server's link, or None if it was stopped deliberately.

        `after_failure` means that a call has just failed, so the process may be exiting.
        """


@dataclass(frozen=True, eq=False)
class ClientContext:
    """The caches, queues and supervised servers of a group of connections."""

    chunk_cache: ChunkCache = field(default_factory=ChunkCache)
    decode_pool: DaemonThreadPool = field(
        default_factory=lambda: DaemonThreadPool("decode", os.cpu_count() or 1)
    )
    shared_memory: SharedMemoryPool = field(default_factory=SharedMemoryPool)
    traffic_by_address: dict[str, ServerTraffic] = field(default_factory=dict)
    # Keyed by every link that a supervised server has had.
    supervisors: dict[Link, ServerSupervisor] = field(default_factory=dict)


@cache
def get_default_context() -> ClientContext:
    """Return the process-wide context."""
    return ClientContext()
