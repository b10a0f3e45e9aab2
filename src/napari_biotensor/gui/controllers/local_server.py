"""Adding the offline copies and the samples to the bundled server."""

from napari_biotensor.client.api import Client
from napari_biotensor.local_server import LocalServer
from napari_biotensor.transfer.offline import get_copies_directory
from napari_biotensor.transfer.samples.datasets import ensure_samples


def serve_offline_copies(server: LocalServer) -> Client:
    """Return a client, after adding the offline copies to the catalog."""
    client = server.get_client()
    if get_copies_directory().is_dir():
        client.add_source(get_copies_directory())
    return client


def serve_sample(server: LocalServer, name: str) -> tuple[Client, str]:
    """Add the sample `name`, generated if necessary. Return a client, and its array id."""
    _, client, source_ids = server.serve_path(ensure_samples(name))
    source = next(source for source in client.sources(name) if source.source_id in source_ids)
    return client, source.tensors[0].array_id
