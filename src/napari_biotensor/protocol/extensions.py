"""The wire names of the bundled server's extensions, which `health` lists under `extensions`."""

# A ticket can name many chunks, and the client can build tickets without a plan.
CHUNK_LISTS = "chunk_lists"
# A stored level can be planned in part, with slices in level-0 pixels.
NATIVE_SLICES = "native_slices"
# `add_tensor` accepts OME-Zarr attributes for any upload.
UPLOAD_METADATA = "upload_metadata"
# Those attributes can have flips, rotations and anatomical orientations.
UPLOAD_DIRECTIONS = "upload_directions"
# The action of this name lists the checksums of a pending upload's chunks.
UPLOAD_CHUNKS = "upload_chunks"
# Chunks can be read and uploaded in compressed form, and validated by their stamps.
ENCODED_CHUNKS = "encoded_chunks"
# A descriptor has `physical_scale` whenever the metadata has a pixel size.
DESCRIPTOR_CALIBRATION = "descriptor_calibration"
# The catalog has the table `source_index`.
SOURCE_INDEX = "source_index"
# The table `sources` has the column `display_name`.
DISPLAY_NAMES = "display_names"
# The catalog has the table `uploads`, and `health` reports every change of the catalog.
LIVE_CATALOG = "live_catalog"
# The table `sources` has the column `virtual_tensors`, and `add_source` takes a series' pattern.
VIRTUAL_TENSORS = "virtual_tensors"
# The catalog has the table `roi_sets`. Annotations can be read by id, and sent compressed.
BULK_ROIS = "bulk_rois"
# `add_tensor` takes a label set's base, and the table `sources` has the column `label_versions`.
LABEL_VERSIONS = "label_versions"
# A label set can have a feature table.
LABEL_FEATURES = "label_features"
# The action of this name lists stored work whose image is gone, and the next two handle it.
UNATTACHED_WORK = "unattached_work"
RELINK_WORK = "relink_work"
DELETE_WORK = "delete_work"

ALL = (
    CHUNK_LISTS,
    NATIVE_SLICES,
    UPLOAD_METADATA,
    UPLOAD_DIRECTIONS,
    UPLOAD_CHUNKS,
    ENCODED_CHUNKS,
    DESCRIPTOR_CALIBRATION,
    SOURCE_INDEX,
    DISPLAY_NAMES,
    LIVE_CATALOG,
    VIRTUAL_TENSORS,
    UNATTACHED_WORK,
    BULK_ROIS,
    LABEL_VERSIONS,
    LABEL_FEATURES,
)

# Part of the base protocol, where it is a boolean key of `health`.
TICKET_STUBS = "ticket_stubs"

MAX_CHUNKS_PER_TICKET = 1024
