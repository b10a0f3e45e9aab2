"""Measure a connection, and derive how many bytes should be in flight on it."""

import time
from collections import deque
from dataclasses import dataclass

_SAMPLE_COUNT = 8
# Until it is measured, the throughput is assumed to be this many bytes per round trip.
_PRIOR_BYTES_PER_ROUND_TRIP = 256 * 2**10
# A shorter transfer says more about latency than about throughput.
_MIN_SAMPLE_BYTES = 64 * 2**10
# The limit on the first window. It grows with the transferred bytes, as in TCP's slow start.
_INITIAL_WINDOW_BYTES = 2**20
# A window exceeds the bandwidth-delay product, so that a higher throughput can be discovered.
_WINDOW_GAIN = 1.4
# A longer delay in the server is not covered by more requests.
_MAX_SERVER_SECONDS = 0.25


class RoundTripEstimator:
    """The shortest duration of recent calls."""

    def __init__(self) -> None:
        self.seconds = 0.001
        self._samples: deque[float] = deque(maxlen=_SAMPLE_COUNT)

    def add_sample(self, seconds: float, *, is_idle: bool) -> None:
        """Record a call. Unless the connection `is_idle`, it may have waited behind other data."""
        if is_idle or seconds < self.seconds:
            self._samples.append(seconds)
            self.seconds = min(self._samples.copy())


@dataclass(frozen=True)
class TransferStart:
    """The state of a `ThroughputEstimator` when a request was sent."""

    time: float
    total_bytes: int
    # No other transfer was running, so the connection carries nothing for one round trip.
    is_idle: bool


class ThroughputEstimator:
    """The highest recent throughput in one direction. Its owner serializes the calls."""

    def __init__(self, round_trip: RoundTripEstimator) -> None:
        self.round_trip = round_trip
        self._samples: deque[float] = deque(maxlen=_SAMPLE_COUNT)
        self._measured_rate = 0.0
        self._total_bytes = 0
        self._last_progress_time = 0.0

    @property
    def bytes_per_second(self) -> float:
        return self._measured_rate or _PRIOR_BYTES_PER_ROUND_TRIP / self.round_trip.seconds

    def start_transfer(self, *, is_idle: bool) -> TransferStart:
        now = time.perf_counter()
        if is_idle:
            self._last_progress_time = now + self.round_trip.seconds
        return TransferStart(now, self._total_bytes, is_idle)

    def record_bytes(
        self, start: TransferStart, nbytes: int, server_seconds: float, *, is_last: bool
    ) -> None:
        """Record the arrival of a chunk, in a call that has taken the server `server_seconds`."""
        self._last_progress_time = now = time.perf_counter()
        self._total_bytes += nbytes
        sample_bytes, elapsed = self._total_bytes - start.total_bytes, now - start.time
        seconds = max(elapsed - self.round_trip.seconds, elapsed / 4) if start.is_idle else elapsed
        rate = sample_bytes / seconds
        # A transfer that the network did not limit gives only a lower bound.
        is_network_limited = sample_bytes >= _MIN_SAMPLE_BYTES and server_seconds < seconds / 2
        is_estimate = is_network_limited and (is_last or not self._samples)
        if is_estimate or rate > self.bytes_per_second:
            self._samples.append(rate)
            self._measured_rate = max(self._samples)

    def get_window(self, queue_seconds: float, server_seconds: float = 0.0) -> float:
        """Return the bytes in flight that fill the connection, plus a queue of `queue_seconds`."""
        latency = self.round_trip.seconds + min(server_seconds, _MAX_SERVER_SECONDS)
        window = self.bytes_per_second * (_WINDOW_GAIN * latency + queue_seconds)
        return min(window, _INITIAL_WINDOW_BYTES + 2 * self._total_bytes)

    def estimate_backlog(self, pending_bytes: float, chunk_bytes: float) -> float:
        """Return `pending_bytes` less the part of the next chunk that should have arrived."""
        seconds = max(0.0, time.perf_counter() - self._last_progress_time)
        return pending_bytes - min(seconds * self.bytes_per_second, chunk_bytes)

    def estimate_max_seconds(self, nbytes: float) -> float:
        """Return the time within which a working connection transfers `nbytes`."""
        return 2 * nbytes / self.bytes_per_second
