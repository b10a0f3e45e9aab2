"""Adding the layers of a stored annotation set, and saving the edits of such a layer."""

import weakref
from collections import Counter
from dataclasses import dataclass, field
from threading import Lock

from napari.components import ViewerModel
from napari.layers import Layer, Points, Shapes

from napari_biotensor.client.annotations import read_rois, send_rois
from napari_biotensor.errors import BiotensorError, ServerUnavailableError
from napari_biotensor.layers.annotations.layer_data import ID_FEATURE, AnnotationLayerData
from napari_biotensor.layers.annotations.snapshot import LayerSnapshot, RoiContent
from napari_biotensor.layers.loading.layer_binding import require_layer_binding
from napari_biotensor.protocol.roi_geometry import normalize_geometries
from napari_biotensor.protocol.roi_properties import format_properties, parse_properties
from napari_biotensor.protocol.rois import Roi, make_roi_ids
from napari_biotensor.system.garbage_collection import pause_garbage_collection

# The `roi_id`, the type and the key of a shape. A ROI has a shape on each plane that it applies to.
_ShapeEntry = tuple[str, str, int]


@dataclass
class AnnotationBaseline:
    """A layer at its last synchronization with the server."""

    link: str
    set_name: str
    # By `roi_id`. Of a ROI that the layer has saved, only `revisions` has the current revision.
    rois: dict[str, Roi] = field(default_factory=dict)
    revisions: dict[str, int] = field(default_factory=dict)
    # The shapes, or the snapshot to compute them from when they are first needed.
    shapes: list[_ShapeEntry] | LayerSnapshot = field(default_factory=list)

    def list_shapes(self) -> list[_ShapeEntry]:
        shapes = self.shapes
        entries = _list_entries(shapes) if isinstance(shapes, LayerSnapshot) else shapes
        return [entry for entry in entries if entry[0] in self.rois]


BaselineMap = weakref.WeakKeyDictionary[Layer, AnnotationBaseline]


@pause_garbage_collection()
def add_annotation_layer(
    viewer: ViewerModel,
    image: Layer,
    set_name: str,
    layer_data: AnnotationLayerData,
    baselines: BaselineMap,
) -> Shapes | Points:
    """Add a layer of the set `set_name` of `image`, and record it in `baselines`."""
    data, arguments, layer_type = layer_data.to_tuple(image)
    layer: Shapes | Points = getattr(viewer, f"add_{layer_type}")(data, **arguments)
    baselines[layer] = AnnotationBaseline(
        require_layer_binding(image).tensor.info.link,
        set_name,
        {roi.roi_id: roi for roi in layer_data.rois},
        {roi.roi_id: roi.rev for roi in layer_data.rois},
        LayerSnapshot(layer, image),
    )
    return layer


class AnnotationEdits:
    """The difference between a layer and its baseline, as ROIs to write and to delete.

    Create it on the GUI thread. `send_changes` can run on any thread.
    """

    def __init__(
        self, layer: Shapes | Points, image: Layer, set_name: str, baselines: BaselineMap
    ) -> None:
        self._tensor = require_layer_binding(image).tensor
        link = self._tensor.info.link
        baseline = baselines.get(layer)
        if baseline is None or (baseline.link, baseline.set_name) != (link, set_name):
            baseline = AnnotationBaseline(link, set_name)
        self.target = link, set_name
        self._baselines = baselines
        self._baseline = baseline
        self._snapshot = LayerSnapshot(layer, image)
        # After `send_changes`: the number of written and deleted ROIs.
        self.change_count = 0
        # After `send_changes`: the ids of edited ROIs that another client has changed or deleted.
        self.conflict_ids: set[str] = set()
        # The id under which each shape is saved.
        self._roi_ids: list[str] = []
        self._modified: dict[str, Roi] | None = None
        self._new_baseline: AnnotationBaseline | None = None
        self._is_rejected = False
        self._lock = Lock()

    def must_precede(self, other: "AnnotationEdits") -> bool:
        """Return whether these edits may have been stored in the set that `other` is for."""
        return self.target == other.target and not self._is_rejected

    def send_changes(self) -> None:
        """Write and delete the ROIs on the server, except those in conflict. It is idempotent."""
        with self._lock:
            try:
                self._new_baseline = self._new_baseline or self._write_rois()
            except BiotensorError as error:
                self._is_rejected = not isinstance(error, ServerUnavailableError)
                raise

    @pause_garbage_collection()
    def update_baseline(self, layer: Shapes | Points) -> None:
        """Record the sent ROIs in the baseline and in `layer`, which may have changed since."""
        current, roi_ids = LayerSnapshot(layer, None), self._roi_ids
        if current.keys != self._snapshot.keys:
            ids_by_key: dict[int, list[str]] = {}
            for roi_id, key in zip(roi_ids[::-1], self._snapshot.keys[::-1], strict=True):
                ids_by_key.setdefault(key, []).append(roi_id)
            roi_ids = [
                saved_ids.pop() if (saved_ids := ids_by_key.get(key)) else current_id
                for current_id, _, key in _list_entries(current)
            ]
        if roi_ids != current.roi_ids:
            defaults = layer.feature_defaults.assign(**{ID_FEATURE: ""})
            layer.features = layer.features[: len(roi_ids)].assign(**{ID_FEATURE: roi_ids})
            layer.feature_defaults = defaults
        assert self._new_baseline
        self._baselines[layer] = self._new_baseline

    def detach_conflicts(self, layer: Layer) -> None:
        """Remove the conflicts from the baseline, so that the next save adds them as new ROIs."""
        for roi_id in self.conflict_ids:
            self._baselines[layer].rois.pop(roi_id, None)

    @pause_garbage_collection()
    def _write_rois(self) -> AnnotationBaseline:
        client, array_id = self._tensor.client, self._tensor.info.array_id
        baseline, old_shapes = self._baseline, self._baseline.list_shapes()
        if self._modified is None:
            self._modified, new_revisions = self._find_modified(old_shapes), {}
        else:  # Only the reply to the previous attempt may have been lost.
            new_revisions = self._find_stored_revisions(self._modified)
        modified = self._modified
        pending_ids = [roi_id for roi_id in modified if roi_id not in new_revisions]
        deleted_ids = baseline.rois.keys() - set(self._roi_ids)
        # The protocol checks no revision on a deletion, or on a write to a deleted ROI.
        if edited_ids := deleted_ids | (baseline.rois.keys() & pending_ids):
            stored_rois = read_rois(client.connection, array_id, "", edited_ids)
            revisions = {roi.roi_id: roi.rev for roi in stored_rois}
            edited_ids -= deleted_ids - revisions.keys()
        self.conflict_ids = {i for i in edited_ids if revisions.get(i) != baseline.revisions[i]}
        if roi_ids := [roi_id for roi_id in pending_ids if roi_id not in self.conflict_ids]:
            result = send_rois(client.connection, array_id, [modified[i] for i in roi_ids], roi_ids)
            new_revisions |= {i: rev for i, rev in zip(roi_ids, result.revs, strict=True) if rev}
            self.conflict_ids.update(i for i in roi_ids if i not in new_revisions)
        deleted_ids -= self.conflict_ids
        client.delete_rois(array_id, sorted(deleted_ids & edited_ids))
        self.change_count = len(new_revisions) + len(deleted_ids & edited_ids)
        new_rois = baseline.rois | {roi_id: modified[roi_id] for roi_id in new_revisions}
        for roi_id in deleted_ids:
            del new_rois[roi_id]
        snapshot = self._snapshot
        entries = zip(self._roi_ids, snapshot.shape_types, snapshot.keys, strict=True)
        shapes = [entry for entry in entries if entry[0] not in self.conflict_ids]
        shapes += (entry for entry in old_shapes if entry[0] in self.conflict_ids)
        return AnnotationBaseline(
            *self.target, new_rois, baseline.revisions | new_revisions, shapes
        )

    def _find_stored_revisions(self, rois: dict[str, Roi]) -> dict[str, int]:
        """Return the revision of each of `rois` that the server has stored already."""
        connection, array_id = self._tensor.client.connection, self._tensor.info.array_id
        return {
            roi.roi_id: roi.rev + 1
            for stored in read_rois(connection, array_id, self._baseline.set_name)
            if (roi := rois.get(stored.roi_id)) and stored.rev > roi.rev
            # No other client knows the id of a new ROI before it is stored.
            if not roi.rev or _has_same_content(roi, stored)
        }

    def _find_modified(self, old_shapes: list[_ShapeEntry]) -> dict[str, Roi]:
        """Assign an id to each shape, and return the new and the modified ROIs by id."""
        entries = _list_entries(self._snapshot)
        unmatched = Counter(old_shapes)
        # The ROIs of which a shape has been changed or removed, each with its type.
        available = {entry[:2] for entry in unmatched - Counter(entries)} if old_shapes else set()
        changed_ids = {roi_id for roi_id, _ in available}
        self._roi_ids, indices = list(self._snapshot.roi_ids), []
        new_ids = iter(make_roi_ids(len(entries)))
        for index, entry in enumerate(entries):
            # napari copies the features of an existing shape to a new one, including `roi_id`.
            if entry[0] not in changed_ids and unmatched.get(entry):
                unmatched[entry] -= 1
                continue
            indices.append(index)
            if entry[:2] in available:
                available.remove(entry[:2])
            else:
                self._roi_ids[index] = next(new_ids)
        roi_ids = [self._roi_ids[index] for index in indices]
        rois = map(self._build_roi, roi_ids, self._snapshot.build_contents(indices))
        return dict(zip(roi_ids, rois, strict=True))

    def _build_roi(self, roi_id: str, content: RoiContent) -> Roi:
        geometry, label, plane, props_json = content
        revision = 0
        if old_roi := self._baseline.rois.get(roi_id):
            plane, revision = old_roi.plane | plane, self._baseline.revisions[roi_id]
            props_json = _retain_foreign_properties(old_roi.props_json, props_json)
        set_name, version = self._baseline.set_name, self._tensor.info.content_version
        return Roi(geometry, set_name, label, plane, props_json, roi_id, revision, version)


def _list_entries(snapshot: LayerSnapshot) -> list[_ShapeEntry]:
    return list(zip(snapshot.roi_ids, snapshot.shape_types, snapshot.keys, strict=True))


def _has_same_content(roi: Roi, stored: Roi) -> bool:
    content = *normalize_geometries([roi.geometry]), roi.label, roi.plane, roi.props_json
    return content == (stored.geometry, stored.label, stored.plane, stored.props_json)


def _retain_foreign_properties(old_json: str, new_json: str) -> str:
    """Return `new_json`, with `old_json` if that is no object and so gave the layer no features."""
    if parse_properties(old_json) or (new_json and old_json.strip() in ("", "{}")):
        return new_json
    return (
        format_properties(parse_properties(new_json) | {"original": old_json})
        if new_json
        else old_json
    )
