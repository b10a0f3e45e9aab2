"""Limit the uploaded bytes in flight, so that requests for chunks do not queue behind them."""

from collections.abc import Callable
from threading import Condition

from napari_biotensor.client.scheduling.scheduler import BACKGROUND_QUEUE_SECONDS
from napari_biotensor.client.scheduling.throughput import RoundTripEstimator, ThroughputEstimator

_POLL_INTERVAL = 0.01


class UploadWindow:
    """The chunks that are being sent to one server."""

    def __init__(self, round_trip: RoundTripEstimator) -> None:
        self.throughput = ThroughputEstimator(round_trip)
        self._condition = Condition()
        self._pending_sizes: list[int] = []
        self._server_seconds = 0.0

    @property
    def is_idle(self) -> bool:
        return not self._pending_sizes

    def send_chunk(
        self,
        nbytes: int,
        send: Callable[[float], float],
        raise_if_cancelled: Callable[[], None],
    ) -> None:
        """Call `send` once the window has room.

        `send` receives the seconds that the transfer may take, and returns those that the server
        took to store the chunk, or 0 if it does not report them.
        """
        sizes, throughput = self._pending_sizes, self.throughput
        with self._condition:
            while throughput.estimate_backlog(sum(sizes), max(sizes, default=0)) > (
                throughput.get_window(BACKGROUND_QUEUE_SECONDS, self._server_seconds)
            ):
                self._condition.wait(_POLL_INTERVAL)
                raise_if_cancelled()
            start = throughput.start_transfer(is_idle=not sizes)
            sizes.append(nbytes)
            transfer_seconds = throughput.estimate_max_seconds(sum(sizes))
        try:
            server_seconds = send(transfer_seconds)
            with self._condition:
                self._server_seconds = server_seconds
                throughput.record_bytes(start, nbytes, server_seconds, is_last=True)
        finally:
            with self._condition:
                sizes.remove(nbytes)
                self._condition.notify()
