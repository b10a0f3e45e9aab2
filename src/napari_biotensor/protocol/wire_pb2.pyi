from google.protobuf import field_mask_pb2 as _field_mask_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FlightRequest(_message.Message):
    __slots__ = ("tensor_read",)
    TENSOR_READ_FIELD_NUMBER: _ClassVar[int]
    tensor_read: TensorReadOption
    def __init__(self, tensor_read: _Optional[_Union[TensorReadOption, _Mapping]] = ...) -> None: ...

class TensorReadOption(_message.Message):
    __slots__ = ("array_id", "slice_hint", "scale_hint", "reduction_method", "fields", "known_snapshot", "exact_version")
    ARRAY_ID_FIELD_NUMBER: _ClassVar[int]
    SLICE_HINT_FIELD_NUMBER: _ClassVar[int]
    SCALE_HINT_FIELD_NUMBER: _ClassVar[int]
    REDUCTION_METHOD_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    KNOWN_SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    EXACT_VERSION_FIELD_NUMBER: _ClassVar[int]
    array_id: str
    slice_hint: SliceHint
    scale_hint: _containers.RepeatedScalarFieldContainer[int]
    reduction_method: str
    fields: _field_mask_pb2.FieldMask
    known_snapshot: bytes
    exact_version: bool
    def __init__(self, array_id: _Optional[str] = ..., slice_hint: _Optional[_Union[SliceHint, _Mapping]] = ..., scale_hint: _Optional[_Iterable[int]] = ..., reduction_method: _Optional[str] = ..., fields: _Optional[_Union[_field_mask_pb2.FieldMask, _Mapping]] = ..., known_snapshot: _Optional[bytes] = ..., exact_version: bool = ...) -> None: ...

class SliceHint(_message.Message):
    __slots__ = ("start", "stop")
    START_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    start: _containers.RepeatedScalarFieldContainer[int]
    stop: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, start: _Optional[_Iterable[int]] = ..., stop: _Optional[_Iterable[int]] = ...) -> None: ...

class TensorDescriptor(_message.Message):
    __slots__ = ("array_id", "dim_labels", "shape", "chunk_shape", "dtype", "slice_hint", "scale_hint", "reduction_method", "metadata_json", "pyramid", "physical_scale", "physical_unit", "content_version", "upload_status", "is_resident", "ttl_seconds", "ticket_stub", "roi_ticket", "source_name", "has_siblings", "snapshot", "is_volatile", "exact_pyramid", "absent_planes", "frames", "base_id", "base_snapshot", "feature_count", "max_label")
    ARRAY_ID_FIELD_NUMBER: _ClassVar[int]
    DIM_LABELS_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    CHUNK_SHAPE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SLICE_HINT_FIELD_NUMBER: _ClassVar[int]
    SCALE_HINT_FIELD_NUMBER: _ClassVar[int]
    REDUCTION_METHOD_FIELD_NUMBER: _ClassVar[int]
    METADATA_JSON_FIELD_NUMBER: _ClassVar[int]
    PYRAMID_FIELD_NUMBER: _ClassVar[int]
    PHYSICAL_SCALE_FIELD_NUMBER: _ClassVar[int]
    PHYSICAL_UNIT_FIELD_NUMBER: _ClassVar[int]
    CONTENT_VERSION_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_STATUS_FIELD_NUMBER: _ClassVar[int]
    IS_RESIDENT_FIELD_NUMBER: _ClassVar[int]
    TTL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    TICKET_STUB_FIELD_NUMBER: _ClassVar[int]
    ROI_TICKET_FIELD_NUMBER: _ClassVar[int]
    SOURCE_NAME_FIELD_NUMBER: _ClassVar[int]
    HAS_SIBLINGS_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    IS_VOLATILE_FIELD_NUMBER: _ClassVar[int]
    EXACT_PYRAMID_FIELD_NUMBER: _ClassVar[int]
    ABSENT_PLANES_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    BASE_ID_FIELD_NUMBER: _ClassVar[int]
    BASE_SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    FEATURE_COUNT_FIELD_NUMBER: _ClassVar[int]
    MAX_LABEL_FIELD_NUMBER: _ClassVar[int]
    array_id: str
    dim_labels: _containers.RepeatedScalarFieldContainer[str]
    shape: _containers.RepeatedScalarFieldContainer[int]
    chunk_shape: _containers.RepeatedScalarFieldContainer[int]
    dtype: str
    slice_hint: SliceHint
    scale_hint: _containers.RepeatedScalarFieldContainer[int]
    reduction_method: str
    metadata_json: str
    pyramid: _containers.RepeatedCompositeFieldContainer[PyramidLevel]
    physical_scale: _containers.RepeatedScalarFieldContainer[float]
    physical_unit: _containers.RepeatedScalarFieldContainer[str]
    content_version: bytes
    upload_status: UploadStatus
    is_resident: bool
    ttl_seconds: int
    ticket_stub: bytes
    roi_ticket: bytes
    source_name: str
    has_siblings: bool
    snapshot: bytes
    is_volatile: bool
    exact_pyramid: _containers.RepeatedCompositeFieldContainer[PyramidLevel]
    absent_planes: PlaneMask
    frames: FrameProgress
    base_id: str
    base_snapshot: bytes
    feature_count: int
    max_label: int
    def __init__(self, array_id: _Optional[str] = ..., dim_labels: _Optional[_Iterable[str]] = ..., shape: _Optional[_Iterable[int]] = ..., chunk_shape: _Optional[_Iterable[int]] = ..., dtype: _Optional[str] = ..., slice_hint: _Optional[_Union[SliceHint, _Mapping]] = ..., scale_hint: _Optional[_Iterable[int]] = ..., reduction_method: _Optional[str] = ..., metadata_json: _Optional[str] = ..., pyramid: _Optional[_Iterable[_Union[PyramidLevel, _Mapping]]] = ..., physical_scale: _Optional[_Iterable[float]] = ..., physical_unit: _Optional[_Iterable[str]] = ..., content_version: _Optional[bytes] = ..., upload_status: _Optional[_Union[UploadStatus, _Mapping]] = ..., is_resident: bool = ..., ttl_seconds: _Optional[int] = ..., ticket_stub: _Optional[bytes] = ..., roi_ticket: _Optional[bytes] = ..., source_name: _Optional[str] = ..., has_siblings: bool = ..., snapshot: _Optional[bytes] = ..., is_volatile: bool = ..., exact_pyramid: _Optional[_Iterable[_Union[PyramidLevel, _Mapping]]] = ..., absent_planes: _Optional[_Union[PlaneMask, _Mapping]] = ..., frames: _Optional[_Union[FrameProgress, _Mapping]] = ..., base_id: _Optional[str] = ..., base_snapshot: _Optional[bytes] = ..., feature_count: _Optional[int] = ..., max_label: _Optional[int] = ...) -> None: ...

class FrameProgress(_message.Message):
    __slots__ = ("complete_count", "is_live", "final_count", "lineage", "write_timeout")
    COMPLETE_COUNT_FIELD_NUMBER: _ClassVar[int]
    IS_LIVE_FIELD_NUMBER: _ClassVar[int]
    FINAL_COUNT_FIELD_NUMBER: _ClassVar[int]
    LINEAGE_FIELD_NUMBER: _ClassVar[int]
    WRITE_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    complete_count: int
    is_live: bool
    final_count: int
    lineage: bytes
    write_timeout: float
    def __init__(self, complete_count: _Optional[int] = ..., is_live: bool = ..., final_count: _Optional[int] = ..., lineage: _Optional[bytes] = ..., write_timeout: _Optional[float] = ...) -> None: ...

class PyramidLevel(_message.Message):
    __slots__ = ("scale_hint", "reduction_method", "shape", "native", "chunk_shape", "tile_shape", "spacing", "origin")
    SCALE_HINT_FIELD_NUMBER: _ClassVar[int]
    REDUCTION_METHOD_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    NATIVE_FIELD_NUMBER: _ClassVar[int]
    CHUNK_SHAPE_FIELD_NUMBER: _ClassVar[int]
    TILE_SHAPE_FIELD_NUMBER: _ClassVar[int]
    SPACING_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    scale_hint: _containers.RepeatedScalarFieldContainer[int]
    reduction_method: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    native: bool
    chunk_shape: _containers.RepeatedScalarFieldContainer[int]
    tile_shape: _containers.RepeatedScalarFieldContainer[int]
    spacing: _containers.RepeatedScalarFieldContainer[float]
    origin: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, scale_hint: _Optional[_Iterable[int]] = ..., reduction_method: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., native: bool = ..., chunk_shape: _Optional[_Iterable[int]] = ..., tile_shape: _Optional[_Iterable[int]] = ..., spacing: _Optional[_Iterable[float]] = ..., origin: _Optional[_Iterable[float]] = ...) -> None: ...

class PlaneMask(_message.Message):
    __slots__ = ("shape", "bits", "are_filled")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    BITS_FIELD_NUMBER: _ClassVar[int]
    ARE_FILLED_FIELD_NUMBER: _ClassVar[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    bits: bytes
    are_filled: bool
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., bits: _Optional[bytes] = ..., are_filled: bool = ...) -> None: ...

class ChunkBounds(_message.Message):
    __slots__ = ("start", "stop")
    START_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    start: _containers.RepeatedScalarFieldContainer[int]
    stop: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, start: _Optional[_Iterable[int]] = ..., stop: _Optional[_Iterable[int]] = ...) -> None: ...

class TensorTicket(_message.Message):
    __slots__ = ("chunk_id", "catalog_query", "roi_read", "chunk_ref", "options", "features_of")
    CHUNK_ID_FIELD_NUMBER: _ClassVar[int]
    CATALOG_QUERY_FIELD_NUMBER: _ClassVar[int]
    ROI_READ_FIELD_NUMBER: _ClassVar[int]
    CHUNK_REF_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_OF_FIELD_NUMBER: _ClassVar[int]
    chunk_id: bytes
    catalog_query: CatalogQuery
    roi_read: RoiRead
    chunk_ref: ChunkRef
    options: ChunkOptions
    features_of: str
    def __init__(self, chunk_id: _Optional[bytes] = ..., catalog_query: _Optional[_Union[CatalogQuery, _Mapping]] = ..., roi_read: _Optional[_Union[RoiRead, _Mapping]] = ..., chunk_ref: _Optional[_Union[ChunkRef, _Mapping]] = ..., options: _Optional[_Union[ChunkOptions, _Mapping]] = ..., features_of: _Optional[str] = ...) -> None: ...

class CatalogQuery(_message.Message):
    __slots__ = ("sql",)
    SQL_FIELD_NUMBER: _ClassVar[int]
    sql: str
    def __init__(self, sql: _Optional[str] = ...) -> None: ...

class ChunkRef(_message.Message):
    __slots__ = ("stub", "index")
    STUB_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    stub: TicketStub
    index: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, stub: _Optional[_Union[TicketStub, _Mapping]] = ..., index: _Optional[_Iterable[int]] = ...) -> None: ...

class TicketStub(_message.Message):
    __slots__ = ("identity", "grant")
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    GRANT_FIELD_NUMBER: _ClassVar[int]
    identity: bytes
    grant: ChunkGrant
    def __init__(self, identity: _Optional[bytes] = ..., grant: _Optional[_Union[ChunkGrant, _Mapping]] = ...) -> None: ...

class ChunkGrant(_message.Message):
    __slots__ = ("window_start", "window_stop", "expires_at", "seal")
    WINDOW_START_FIELD_NUMBER: _ClassVar[int]
    WINDOW_STOP_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    SEAL_FIELD_NUMBER: _ClassVar[int]
    window_start: _containers.RepeatedScalarFieldContainer[int]
    window_stop: _containers.RepeatedScalarFieldContainer[int]
    expires_at: int
    seal: bytes
    def __init__(self, window_start: _Optional[_Iterable[int]] = ..., window_stop: _Optional[_Iterable[int]] = ..., expires_at: _Optional[int] = ..., seal: _Optional[bytes] = ...) -> None: ...

class ChunkAddress(_message.Message):
    __slots__ = ("array_id", "content_version", "factors", "method", "chunk_shape", "index")
    ARRAY_ID_FIELD_NUMBER: _ClassVar[int]
    CONTENT_VERSION_FIELD_NUMBER: _ClassVar[int]
    FACTORS_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    CHUNK_SHAPE_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    array_id: str
    content_version: bytes
    factors: _containers.RepeatedScalarFieldContainer[int]
    method: str
    chunk_shape: _containers.RepeatedScalarFieldContainer[int]
    index: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, array_id: _Optional[str] = ..., content_version: _Optional[bytes] = ..., factors: _Optional[_Iterable[int]] = ..., method: _Optional[str] = ..., chunk_shape: _Optional[_Iterable[int]] = ..., index: _Optional[_Iterable[int]] = ...) -> None: ...

class ChunkOptions(_message.Message):
    __slots__ = ("throughput", "decode_on_server", "known_stamps", "shared_memory", "steps")
    THROUGHPUT_FIELD_NUMBER: _ClassVar[int]
    DECODE_ON_SERVER_FIELD_NUMBER: _ClassVar[int]
    KNOWN_STAMPS_FIELD_NUMBER: _ClassVar[int]
    SHARED_MEMORY_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    throughput: float
    decode_on_server: bool
    known_stamps: _containers.RepeatedScalarFieldContainer[bytes]
    shared_memory: SharedMemoryHandle
    steps: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, throughput: _Optional[float] = ..., decode_on_server: bool = ..., known_stamps: _Optional[_Iterable[bytes]] = ..., shared_memory: _Optional[_Union[SharedMemoryHandle, _Mapping]] = ..., steps: _Optional[_Iterable[int]] = ...) -> None: ...

class SharedMemoryHandle(_message.Message):
    __slots__ = ("process", "descriptor", "secret")
    PROCESS_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTOR_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    process: int
    descriptor: int
    secret: str
    def __init__(self, process: _Optional[int] = ..., descriptor: _Optional[int] = ..., secret: _Optional[str] = ...) -> None: ...

class ChunkMessage(_message.Message):
    __slots__ = ("chunks", "positions", "unmodified_positions", "is_shared", "server_seconds")
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    UNMODIFIED_POSITIONS_FIELD_NUMBER: _ClassVar[int]
    IS_SHARED_FIELD_NUMBER: _ClassVar[int]
    SERVER_SECONDS_FIELD_NUMBER: _ClassVar[int]
    chunks: _containers.RepeatedCompositeFieldContainer[ChunkHeader]
    positions: _containers.RepeatedScalarFieldContainer[int]
    unmodified_positions: _containers.RepeatedScalarFieldContainer[int]
    is_shared: bool
    server_seconds: float
    def __init__(self, chunks: _Optional[_Iterable[_Union[ChunkHeader, _Mapping]]] = ..., positions: _Optional[_Iterable[int]] = ..., unmodified_positions: _Optional[_Iterable[int]] = ..., is_shared: bool = ..., server_seconds: _Optional[float] = ...) -> None: ...

class ChunkHeader(_message.Message):
    __slots__ = ("stamp", "encoding", "block_shape", "block_sizes", "checksum", "is_stored")
    STAMP_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    BLOCK_SHAPE_FIELD_NUMBER: _ClassVar[int]
    BLOCK_SIZES_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    IS_STORED_FIELD_NUMBER: _ClassVar[int]
    stamp: bytes
    encoding: BlockEncoding
    block_shape: _containers.RepeatedScalarFieldContainer[int]
    block_sizes: _containers.RepeatedScalarFieldContainer[int]
    checksum: int
    is_stored: bool
    def __init__(self, stamp: _Optional[bytes] = ..., encoding: _Optional[_Union[BlockEncoding, _Mapping]] = ..., block_shape: _Optional[_Iterable[int]] = ..., block_sizes: _Optional[_Iterable[int]] = ..., checksum: _Optional[int] = ..., is_stored: bool = ...) -> None: ...

class BlockEncoding(_message.Message):
    __slots__ = ("codec", "dtype", "fill_value", "row_length", "jpeg_tables", "color_space", "output_color_space", "decoder_fingerprint")
    CODEC_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    FILL_VALUE_FIELD_NUMBER: _ClassVar[int]
    ROW_LENGTH_FIELD_NUMBER: _ClassVar[int]
    JPEG_TABLES_FIELD_NUMBER: _ClassVar[int]
    COLOR_SPACE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_COLOR_SPACE_FIELD_NUMBER: _ClassVar[int]
    DECODER_FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    codec: str
    dtype: str
    fill_value: bytes
    row_length: int
    jpeg_tables: bytes
    color_space: int
    output_color_space: int
    decoder_fingerprint: int
    def __init__(self, codec: _Optional[str] = ..., dtype: _Optional[str] = ..., fill_value: _Optional[bytes] = ..., row_length: _Optional[int] = ..., jpeg_tables: _Optional[bytes] = ..., color_space: _Optional[int] = ..., output_color_space: _Optional[int] = ..., decoder_fingerprint: _Optional[int] = ...) -> None: ...

class UploadStatus(_message.Message):
    __slots__ = ("state", "expected_chunks", "uploaded_chunks", "reason")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATE_UNSPECIFIED: _ClassVar[UploadStatus.State]
        PENDING: _ClassVar[UploadStatus.State]
        READY: _ClassVar[UploadStatus.State]
        DISCARDED: _ClassVar[UploadStatus.State]
    STATE_UNSPECIFIED: UploadStatus.State
    PENDING: UploadStatus.State
    READY: UploadStatus.State
    DISCARDED: UploadStatus.State
    STATE_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_CHUNKS_FIELD_NUMBER: _ClassVar[int]
    UPLOADED_CHUNKS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    state: UploadStatus.State
    expected_chunks: int
    uploaded_chunks: int
    reason: str
    def __init__(self, state: _Optional[_Union[UploadStatus.State, str]] = ..., expected_chunks: _Optional[int] = ..., uploaded_chunks: _Optional[int] = ..., reason: _Optional[str] = ...) -> None: ...

class SetUploadStatus(_message.Message):
    __slots__ = ("array_id", "state", "reason")
    ARRAY_ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    array_id: str
    state: UploadStatus.State
    reason: str
    def __init__(self, array_id: _Optional[str] = ..., state: _Optional[_Union[UploadStatus.State, str]] = ..., reason: _Optional[str] = ...) -> None: ...

class PutCommand(_message.Message):
    __slots__ = ("chunk_ticket", "roi_put", "roi_delete", "chunk_header", "features_of", "content_version")
    CHUNK_TICKET_FIELD_NUMBER: _ClassVar[int]
    ROI_PUT_FIELD_NUMBER: _ClassVar[int]
    ROI_DELETE_FIELD_NUMBER: _ClassVar[int]
    CHUNK_HEADER_FIELD_NUMBER: _ClassVar[int]
    FEATURES_OF_FIELD_NUMBER: _ClassVar[int]
    CONTENT_VERSION_FIELD_NUMBER: _ClassVar[int]
    chunk_ticket: bytes
    roi_put: RoiPut
    roi_delete: RoiDelete
    chunk_header: ChunkHeader
    features_of: str
    content_version: bytes
    def __init__(self, chunk_ticket: _Optional[bytes] = ..., roi_put: _Optional[_Union[RoiPut, _Mapping]] = ..., roi_delete: _Optional[_Union[RoiDelete, _Mapping]] = ..., chunk_header: _Optional[_Union[ChunkHeader, _Mapping]] = ..., features_of: _Optional[str] = ..., content_version: _Optional[bytes] = ...) -> None: ...

class ResolveProgress(_message.Message):
    __slots__ = ("elapsed_seconds", "target_name", "target_bytes")
    ELAPSED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    TARGET_NAME_FIELD_NUMBER: _ClassVar[int]
    TARGET_BYTES_FIELD_NUMBER: _ClassVar[int]
    elapsed_seconds: float
    target_name: str
    target_bytes: int
    def __init__(self, elapsed_seconds: _Optional[float] = ..., target_name: _Optional[str] = ..., target_bytes: _Optional[int] = ...) -> None: ...

class ResolveStreamMessage(_message.Message):
    __slots__ = ("progress", "source_row")
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_ROW_FIELD_NUMBER: _ClassVar[int]
    progress: ResolveProgress
    source_row: bytes
    def __init__(self, progress: _Optional[_Union[ResolveProgress, _Mapping]] = ..., source_row: _Optional[bytes] = ...) -> None: ...

class AddSourceRequest(_message.Message):
    __slots__ = ("url", "source_type", "cloud")
    URL_FIELD_NUMBER: _ClassVar[int]
    SOURCE_TYPE_FIELD_NUMBER: _ClassVar[int]
    CLOUD_FIELD_NUMBER: _ClassVar[int]
    url: str
    source_type: str
    cloud: bool
    def __init__(self, url: _Optional[str] = ..., source_type: _Optional[str] = ..., cloud: bool = ...) -> None: ...

class AddSourceProgress(_message.Message):
    __slots__ = ("added_count", "current_path")
    ADDED_COUNT_FIELD_NUMBER: _ClassVar[int]
    CURRENT_PATH_FIELD_NUMBER: _ClassVar[int]
    added_count: int
    current_path: str
    def __init__(self, added_count: _Optional[int] = ..., current_path: _Optional[str] = ...) -> None: ...

class AddSourceFailure(_message.Message):
    __slots__ = ("path", "reason")
    PATH_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    path: str
    reason: str
    def __init__(self, path: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class AddSourceResult(_message.Message):
    __slots__ = ("already_present", "failed", "refreshed", "removed", "added", "skipped_offline", "skipped_cloud_dirs")
    ALREADY_PRESENT_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    REFRESHED_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    ADDED_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_OFFLINE_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_CLOUD_DIRS_FIELD_NUMBER: _ClassVar[int]
    already_present: _containers.RepeatedScalarFieldContainer[str]
    failed: _containers.RepeatedCompositeFieldContainer[AddSourceFailure]
    refreshed: _containers.RepeatedScalarFieldContainer[str]
    removed: _containers.RepeatedScalarFieldContainer[str]
    added: _containers.RepeatedScalarFieldContainer[str]
    skipped_offline: int
    skipped_cloud_dirs: int
    def __init__(self, already_present: _Optional[_Iterable[str]] = ..., failed: _Optional[_Iterable[_Union[AddSourceFailure, _Mapping]]] = ..., refreshed: _Optional[_Iterable[str]] = ..., removed: _Optional[_Iterable[str]] = ..., added: _Optional[_Iterable[str]] = ..., skipped_offline: _Optional[int] = ..., skipped_cloud_dirs: _Optional[int] = ...) -> None: ...

class AddSourceStreamMessage(_message.Message):
    __slots__ = ("progress", "result")
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    progress: AddSourceProgress
    result: AddSourceResult
    def __init__(self, progress: _Optional[_Union[AddSourceProgress, _Mapping]] = ..., result: _Optional[_Union[AddSourceResult, _Mapping]] = ...) -> None: ...

class RemoveSourceRequest(_message.Message):
    __slots__ = ("root_url",)
    ROOT_URL_FIELD_NUMBER: _ClassVar[int]
    root_url: str
    def __init__(self, root_url: _Optional[str] = ...) -> None: ...

class RemoveSourceResult(_message.Message):
    __slots__ = ("removed", "failed")
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    removed: _containers.RepeatedScalarFieldContainer[str]
    failed: _containers.RepeatedCompositeFieldContainer[AddSourceFailure]
    def __init__(self, removed: _Optional[_Iterable[str]] = ..., failed: _Optional[_Iterable[_Union[AddSourceFailure, _Mapping]]] = ...) -> None: ...

class RoiRead(_message.Message):
    __slots__ = ("array_id", "set_name", "grant", "roi_ids", "allow_compression")
    ARRAY_ID_FIELD_NUMBER: _ClassVar[int]
    SET_NAME_FIELD_NUMBER: _ClassVar[int]
    GRANT_FIELD_NUMBER: _ClassVar[int]
    ROI_IDS_FIELD_NUMBER: _ClassVar[int]
    ALLOW_COMPRESSION_FIELD_NUMBER: _ClassVar[int]
    array_id: str
    set_name: str
    grant: RoiGrant
    roi_ids: _containers.RepeatedScalarFieldContainer[str]
    allow_compression: bool
    def __init__(self, array_id: _Optional[str] = ..., set_name: _Optional[str] = ..., grant: _Optional[_Union[RoiGrant, _Mapping]] = ..., roi_ids: _Optional[_Iterable[str]] = ..., allow_compression: bool = ...) -> None: ...

class RoiGrant(_message.Message):
    __slots__ = ("content_version", "expires_at", "seal")
    CONTENT_VERSION_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    SEAL_FIELD_NUMBER: _ClassVar[int]
    content_version: bytes
    expires_at: int
    seal: bytes
    def __init__(self, content_version: _Optional[bytes] = ..., expires_at: _Optional[int] = ..., seal: _Optional[bytes] = ...) -> None: ...

class RoiPut(_message.Message):
    __slots__ = ("array_id", "check_rev", "omit_content")
    ARRAY_ID_FIELD_NUMBER: _ClassVar[int]
    CHECK_REV_FIELD_NUMBER: _ClassVar[int]
    OMIT_CONTENT_FIELD_NUMBER: _ClassVar[int]
    array_id: str
    check_rev: bool
    omit_content: bool
    def __init__(self, array_id: _Optional[str] = ..., check_rev: bool = ..., omit_content: bool = ...) -> None: ...

class RoiDelete(_message.Message):
    __slots__ = ("array_id", "set_name")
    ARRAY_ID_FIELD_NUMBER: _ClassVar[int]
    SET_NAME_FIELD_NUMBER: _ClassVar[int]
    array_id: str
    set_name: str
    def __init__(self, array_id: _Optional[str] = ..., set_name: _Optional[str] = ...) -> None: ...

class RoiAnnotation(_message.Message):
    __slots__ = ("roi_id", "array_id", "set_name", "label", "roi", "props_json", "drawn_against_version", "rev", "created_at_unix_ms", "updated_at_unix_ms", "plane")
    class PlaneEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: int
        def __init__(self, key: _Optional[int] = ..., value: _Optional[int] = ...) -> None: ...
    ROI_ID_FIELD_NUMBER: _ClassVar[int]
    ARRAY_ID_FIELD_NUMBER: _ClassVar[int]
    SET_NAME_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    ROI_FIELD_NUMBER: _ClassVar[int]
    PROPS_JSON_FIELD_NUMBER: _ClassVar[int]
    DRAWN_AGAINST_VERSION_FIELD_NUMBER: _ClassVar[int]
    REV_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_UNIX_MS_FIELD_NUMBER: _ClassVar[int]
    UPDATED_AT_UNIX_MS_FIELD_NUMBER: _ClassVar[int]
    PLANE_FIELD_NUMBER: _ClassVar[int]
    roi_id: str
    array_id: str
    set_name: str
    label: str
    roi: ROI
    props_json: str
    drawn_against_version: bytes
    rev: int
    created_at_unix_ms: int
    updated_at_unix_ms: int
    plane: _containers.ScalarMap[int, int]
    def __init__(self, roi_id: _Optional[str] = ..., array_id: _Optional[str] = ..., set_name: _Optional[str] = ..., label: _Optional[str] = ..., roi: _Optional[_Union[ROI, _Mapping]] = ..., props_json: _Optional[str] = ..., drawn_against_version: _Optional[bytes] = ..., rev: _Optional[int] = ..., created_at_unix_ms: _Optional[int] = ..., updated_at_unix_ms: _Optional[int] = ..., plane: _Optional[_Mapping[int, int]] = ...) -> None: ...

class RoiConflict(_message.Message):
    __slots__ = ("roi_id", "stored_rev")
    ROI_ID_FIELD_NUMBER: _ClassVar[int]
    STORED_REV_FIELD_NUMBER: _ClassVar[int]
    roi_id: str
    stored_rev: int
    def __init__(self, roi_id: _Optional[str] = ..., stored_rev: _Optional[int] = ...) -> None: ...

class RoiPutResult(_message.Message):
    __slots__ = ("stored", "conflicts", "revs", "created_at_unix_ms", "updated_at_unix_ms")
    STORED_FIELD_NUMBER: _ClassVar[int]
    CONFLICTS_FIELD_NUMBER: _ClassVar[int]
    REVS_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_UNIX_MS_FIELD_NUMBER: _ClassVar[int]
    UPDATED_AT_UNIX_MS_FIELD_NUMBER: _ClassVar[int]
    stored: _containers.RepeatedCompositeFieldContainer[RoiAnnotation]
    conflicts: _containers.RepeatedCompositeFieldContainer[RoiConflict]
    revs: _containers.RepeatedScalarFieldContainer[int]
    created_at_unix_ms: _containers.RepeatedScalarFieldContainer[int]
    updated_at_unix_ms: int
    def __init__(self, stored: _Optional[_Iterable[_Union[RoiAnnotation, _Mapping]]] = ..., conflicts: _Optional[_Iterable[_Union[RoiConflict, _Mapping]]] = ..., revs: _Optional[_Iterable[int]] = ..., created_at_unix_ms: _Optional[_Iterable[int]] = ..., updated_at_unix_ms: _Optional[int] = ...) -> None: ...

class RoiDeleteResult(_message.Message):
    __slots__ = ("deleted",)
    DELETED_FIELD_NUMBER: _ClassVar[int]
    deleted: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, deleted: _Optional[_Iterable[str]] = ...) -> None: ...

class RoiPruneRequest(_message.Message):
    __slots__ = ("unseen_days", "apply")
    UNSEEN_DAYS_FIELD_NUMBER: _ClassVar[int]
    APPLY_FIELD_NUMBER: _ClassVar[int]
    unseen_days: int
    apply: bool
    def __init__(self, unseen_days: _Optional[int] = ..., apply: bool = ...) -> None: ...

class RoiUnseen(_message.Message):
    __slots__ = ("array_id", "source_url", "count", "last_seen_at_unix_ms")
    ARRAY_ID_FIELD_NUMBER: _ClassVar[int]
    SOURCE_URL_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    LAST_SEEN_AT_UNIX_MS_FIELD_NUMBER: _ClassVar[int]
    array_id: str
    source_url: str
    count: int
    last_seen_at_unix_ms: int
    def __init__(self, array_id: _Optional[str] = ..., source_url: _Optional[str] = ..., count: _Optional[int] = ..., last_seen_at_unix_ms: _Optional[int] = ...) -> None: ...

class RoiPruneResult(_message.Message):
    __slots__ = ("unseen", "deleted")
    UNSEEN_FIELD_NUMBER: _ClassVar[int]
    DELETED_FIELD_NUMBER: _ClassVar[int]
    unseen: _containers.RepeatedCompositeFieldContainer[RoiUnseen]
    deleted: int
    def __init__(self, unseen: _Optional[_Iterable[_Union[RoiUnseen, _Mapping]]] = ..., deleted: _Optional[int] = ...) -> None: ...

class ROI(_message.Message):
    __slots__ = ("point", "rectangle", "ellipse", "polygon", "polyline", "text")
    POINT_FIELD_NUMBER: _ClassVar[int]
    RECTANGLE_FIELD_NUMBER: _ClassVar[int]
    ELLIPSE_FIELD_NUMBER: _ClassVar[int]
    POLYGON_FIELD_NUMBER: _ClassVar[int]
    POLYLINE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    point: Point
    rectangle: Rectangle
    ellipse: Ellipse
    polygon: Polygon
    polyline: Polyline
    text: Caption
    def __init__(self, point: _Optional[_Union[Point, _Mapping]] = ..., rectangle: _Optional[_Union[Rectangle, _Mapping]] = ..., ellipse: _Optional[_Union[Ellipse, _Mapping]] = ..., polygon: _Optional[_Union[Polygon, _Mapping]] = ..., polyline: _Optional[_Union[Polyline, _Mapping]] = ..., text: _Optional[_Union[Caption, _Mapping]] = ...) -> None: ...

class Point(_message.Message):
    __slots__ = ("x", "y", "z")
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    Z_FIELD_NUMBER: _ClassVar[int]
    x: float
    y: float
    z: float
    def __init__(self, x: _Optional[float] = ..., y: _Optional[float] = ..., z: _Optional[float] = ...) -> None: ...

class Rectangle(_message.Message):
    __slots__ = ("top_left", "bottom_right")
    TOP_LEFT_FIELD_NUMBER: _ClassVar[int]
    BOTTOM_RIGHT_FIELD_NUMBER: _ClassVar[int]
    top_left: Point
    bottom_right: Point
    def __init__(self, top_left: _Optional[_Union[Point, _Mapping]] = ..., bottom_right: _Optional[_Union[Point, _Mapping]] = ...) -> None: ...

class Ellipse(_message.Message):
    __slots__ = ("center", "radius", "rotation")
    CENTER_FIELD_NUMBER: _ClassVar[int]
    RADIUS_FIELD_NUMBER: _ClassVar[int]
    ROTATION_FIELD_NUMBER: _ClassVar[int]
    center: Point
    radius: Point
    rotation: float
    def __init__(self, center: _Optional[_Union[Point, _Mapping]] = ..., radius: _Optional[_Union[Point, _Mapping]] = ..., rotation: _Optional[float] = ...) -> None: ...

class Polygon(_message.Message):
    __slots__ = ("points",)
    POINTS_FIELD_NUMBER: _ClassVar[int]
    points: _containers.RepeatedCompositeFieldContainer[Point]
    def __init__(self, points: _Optional[_Iterable[_Union[Point, _Mapping]]] = ...) -> None: ...

class Polyline(_message.Message):
    __slots__ = ("points", "width")
    POINTS_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    points: _containers.RepeatedCompositeFieldContainer[Point]
    width: float
    def __init__(self, points: _Optional[_Iterable[_Union[Point, _Mapping]]] = ..., width: _Optional[float] = ...) -> None: ...

class Caption(_message.Message):
    __slots__ = ("at", "text")
    AT_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    at: Point
    text: str
    def __init__(self, at: _Optional[_Union[Point, _Mapping]] = ..., text: _Optional[str] = ...) -> None: ...
