"""The transfers that all connections to one server share."""

from napari_biotensor.client.scheduling.scheduler import ChunkScheduler
from napari_biotensor.client.scheduling.throughput import RoundTripEstimator
from napari_biotensor.client.scheduling.upload_window import UploadWindow


class ServerTraffic:
    """The downloads from one server, the uploads to it, and the round-trip time of both."""

    def __init__(self) -> None:
        self.round_trip = RoundTripEstimator()
        self.downloads = ChunkScheduler(self.round_trip)
        self.uploads = UploadWindow(self.round_trip)

    def record_call(self, seconds: float) -> None:
        """Record the duration of a call that has a short request and a short reply."""
        self.round_trip.add_sample(seconds, is_idle=self.downloads.is_idle and self.uploads.is_idle)
