"""Parse and build array ids: `<source>[/<field>][/@labels/<name>]`."""

LABELS_MARKER = "/@labels/"
FIELDS_MARKER = "/@fields/"
SCRATCH_SOURCE_ID = "scratch"
# The fields of the virtual tensors that combine a file's images.
PLATE_FIELD = "plate"
MOSAIC_FIELD = "mosaic"
POSITIONS_FIELD = "positions"


def get_source_id(array_id: str) -> str:
    return array_id.partition("/")[0]


def get_field(array_id: str) -> str:
    """Return everything after the source id, including any label set; "" if there is nothing."""
    return array_id.partition("/")[2]


def make_array_id(source_id: str, field: str) -> str:
    return f"{source_id}/{field}" if field else source_id


def is_label_set_id(array_id: str) -> bool:
    return LABELS_MARKER in array_id


def is_attachment_id(array_id: str) -> bool:
    """Return whether `array_id` names a label set or an upload, as opposed to a source's image."""
    return "/@" in array_id


def get_owner_id(array_id: str) -> str:
    """Return `array_id` without its label set and upload, which leaves an image or a source."""
    return array_id.partition("/@")[0]


def get_image_id(label_set_id: str) -> str:
    """Return the id of a label set's image; "" if the id does not name a label set."""
    return label_set_id.rpartition(LABELS_MARKER)[0]


def get_short_name(array_id: str) -> str:
    """Return the label set name or field name of a tensor; "" if the id is only a source id."""
    if is_label_set_id(array_id):
        return array_id.rpartition(LABELS_MARKER)[2]
    return get_field(array_id).removeprefix("@fields/")
