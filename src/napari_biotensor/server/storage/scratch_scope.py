"""The scratch uploads that one server sees, in a store that all shared servers use.

A scratch upload belongs to no image, so it is stored under the scope in which it was made: a hash
of the served locations. A server sees the scopes of every subset of its locations.
"""

from collections.abc import Collection, Iterable

from napari_biotensor.protocol.array_ids import (
    LABELS_MARKER,
    SCRATCH_SOURCE_ID,
    get_field,
    get_source_id,
)
from napari_biotensor.protocol.upload_names import fold_array_id

_SCOPE_PREFIX = f"{SCRATCH_SOURCE_ID}."


def add_scope(array_id: str, scope: str) -> str:
    """Return the id under which `array_id` is stored if it is made in `scope`."""
    if scope and get_source_id(array_id) == SCRATCH_SOURCE_ID:
        return f"{_SCOPE_PREFIX}{scope}/{get_field(array_id)}"
    return array_id


class ScratchScope:
    """Converts between array ids and storage ids. With an empty `scope`, they are the same."""

    def __init__(self, scope: str, visible_scopes: Collection[str]) -> None:
        self._scope = scope
        self._visible_scopes = visible_scopes
        # For the uploads of other scopes, without their label sets.
        self._storage_ids: dict[str, str] = {}
        self._array_ids: dict[str, str] = {}

    def assign_array_ids(self, storage_ids: Iterable[str]) -> None:
        """Name the existing uploads of other scopes. A name that is taken gets a suffix.

        The suffix remains when the name becomes free, so that an id never passes to an upload
        that already had another.
        """
        upload_ids = [storage_id for storage_id in storage_ids if LABELS_MARKER not in storage_id]
        taken_ids = {fold_array_id(storage_id) for storage_id in upload_ids}
        array_ids = {}
        for storage_id in upload_ids:
            scope = _get_scope(storage_id)
            if scope and scope != self._scope and scope in self._visible_scopes:
                array_id = _remove_scope(storage_id)
                had_suffix = self._array_ids.get(storage_id, array_id) != array_id
                if had_suffix or fold_array_id(add_scope(array_id, self._scope)) in taken_ids:
                    array_id = f"{array_id} ({scope[:6]})"
                taken_ids.add(fold_array_id(add_scope(array_id, self._scope)))
                array_ids[storage_id] = array_id
        self._array_ids = array_ids
        self._storage_ids = {array_id: storage_id for storage_id, array_id in array_ids.items()}

    def to_storage_id(self, array_id: str) -> str:
        upload_id, marker, name = array_id.partition(LABELS_MARKER)
        return self._storage_ids.get(upload_id, add_scope(upload_id, self._scope)) + marker + name

    def to_array_id(self, storage_id: str) -> str | None:
        """Return the array id of `storage_id`, or None if this server does not see it."""
        scope = _get_scope(storage_id)
        if scope is None:
            return storage_id
        if scope == self._scope:
            return _remove_scope(storage_id)
        upload_id, marker, name = storage_id.partition(LABELS_MARKER)
        array_id = self._array_ids.get(upload_id)
        return array_id and array_id + marker + name


def _get_scope(storage_id: str) -> str | None:
    source_id = get_source_id(storage_id)
    return source_id.removeprefix(_SCOPE_PREFIX) if source_id.startswith(_SCOPE_PREFIX) else None


def _remove_scope(storage_id: str) -> str:
    return f"{SCRATCH_SOURCE_ID}/{get_field(storage_id)}"
