from .client.annotations import SavedRois
from .client.api import Client
from .client.arrays.dask_array import TensorArray
from .client.catalog.queries import SourceEntry, TensorEntry
from .client.catalog.sources import AddedSources
from .client.connecting import ConnectionOptions, connect
from .client.tensor_info import TensorInfo, UploadStatus
from .client.unattached import UnattachedWork
from .core.absent_planes import AbsentPlanes
from .core.frames import FrameStatus
from .core.member_layout import MemberLayout
from .core.metadata.ome_parsing import Channel
from .core.pyramid import Level
from .errors import (
    AbsentPlaneWarning,
    AuthenticationError,
    BiotensorError,
    ContentChangedError,
    ExportWarning,
    IncompatibleServerError,
    InvalidRequestError,
    LinkError,
    NotFoundError,
    ReadError,
    ServerUnavailableError,
    UnresolvedError,
    UntrustedServerError,
    UploadCancelledError,
    UploadError,
    UploadWarning,
)
from .launcher import Server, serve
from .layers.api import extract, upload_labels, view_link
from .opening import open
from .plugin.api import add_layers
from .protocol.geojson.reading import read_geojson
from .protocol.geojson.writing import write_geojson
from .protocol.rois import Roi
from .transfer.export import export
from .transfer.offline import OfflineCopy, keep_offline, offline_copies

__all__ = [
    "AbsentPlaneWarning",
    "AbsentPlanes",
    "AddedSources",
    "AuthenticationError",
    "BiotensorError",
    "Channel",
    "Client",
    "ConnectionOptions",
    "ContentChangedError",
    "ExportWarning",
    "FrameStatus",
    "IncompatibleServerError",
    "InvalidRequestError",
    "Level",
    "LinkError",
    "MemberLayout",
    "NotFoundError",
    "OfflineCopy",
    "ReadError",
    "Roi",
    "SavedRois",
    "Server",
    "ServerUnavailableError",
    "SourceEntry",
    "TensorArray",
    "TensorEntry",
    "TensorInfo",
    "UnattachedWork",
    "UnresolvedError",
    "UntrustedServerError",
    "UploadCancelledError",
    "UploadError",
    "UploadStatus",
    "UploadWarning",
    "add_layers",
    "connect",
    "export",
    "extract",
    "keep_offline",
    "offline_copies",
    "open",
    "read_geojson",
    "serve",
    "upload_labels",
    "view_link",
    "write_geojson",
]
