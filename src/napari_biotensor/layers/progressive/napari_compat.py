"""The private hooks in napari's slicing of one layer.

Each has a test in `tests/layers/progressive/test_napari_compat.py`.
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from threading import RLock, current_thread, main_thread
from typing import Any, Protocol

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer
from napari.utils.transforms import Affine

from napari_biotensor.core.grid import Pixels
from napari_biotensor.layers.viewer.coordinates import get_linear_matrix

# One index or slice for each axis of a layer.
SliceKey = tuple[int | slice, ...]

_STATE_ATTRIBUTES = (
    "_make_slice_request_internal", "_update_slice_response", "_slice", "_slice_input",
    "_set_view_slice", "set_slice_input_from_dims", "loaded_data",
)  # fmt: skip
_REQUEST_ATTRIBUTES = (
    "_slice_out_of_bounds", "_thick_slice_at_level", "_project_thick_slice", "_get_order",
)  # fmt: skip
_LAYER_ATTRIBUTES = ("_refresh_sync", "_get_value", "_get_value_3d")
_LAYER_HOOKS = ("_get_value", "_get_value_3d", "_calc_data_range")


@dataclass(frozen=True)
class VoxelGrid:
    """The voxels of a volume along each layer axis, in the layer's full-resolution pixels."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...]
    # The centre of the first voxel.
    origin: tuple[float, ...]
    # The index of the level in the tensor's pyramid, if it is one of its levels.
    level: int | None


@dataclass(frozen=True)
class SliceContent:
    """What a layer displays. With a `grid`, `pixels` are not those that napari asked for."""

    pixels: Pixels
    is_final: bool
    grid: VoxelGrid | None = None


class SliceSource(Protocol):
    """Supplies the slices of a layer without waiting."""

    def accepts_data(self) -> bool:
        """Return whether the layer's current data can be read through this source."""

    def read_slice(
        self, array: Any, key: SliceKey, displayed_axes: Sequence[int], *, is_volume: bool
    ) -> SliceContent: ...

    def read_thumbnail(self, array: Any, key: SliceKey) -> Pixels: ...

    def get_level_grid(self, array: Any) -> tuple[Sequence[float], Sequence[float]] | None:
        """Return the spacing and the origin of a stored level, along the layer's axes."""

    def is_exact_at(self, index: Sequence[int]) -> bool:
        """Return whether a slice that is not final has data at `index`."""

    def finish_loading(self) -> None:
        """Wait until the slice is final."""

    def stop_loading(self) -> None: ...


class _ArrayProxy:
    """Stands in for an array in a slice request."""

    def __init__(self, array: Any, read_pixels: Callable[[Any, SliceKey], Pixels]) -> None:
        self._read_pixels = partial(read_pixels, array)

    def __getitem__(self, key: SliceKey) -> Pixels:
        return self._read_pixels(key)


class SliceHooks:
    """Routes the slicing of `layer` to `source`, and keeps placeholders from being used as data.

    `layer.data` is not affected. `layer.loaded` is False until the slice is final.
    """

    def __init__(self, layer: Image | Labels, source: SliceSource) -> None:
        self.is_final = True
        # napari reads the value under the cursor in another thread.
        self.slice_lock = RLock()
        self._layer: Any = layer
        self._source = source
        state: Any = self._layer._slicing_state
        self._state = state
        self._state_class: Any = type(state)
        self._grid: VoxelGrid | None = None
        self._content: SliceContent | None = None
        # The keywords of a `reset_contrast_limits` that waits for the final slice.
        self._pending_contrast_options: dict[str, Any] | None = None
        state.__class__ = _make_hooked_class(state.__class__)
        state.hooks = self
        for name in _LAYER_HOOKS:
            if hasattr(layer, name):
                setattr(layer, name, partial(getattr(self, name), getattr(layer, name)))

    @staticmethod
    def supports_layer(layer: Layer) -> bool:
        """Return whether this version of napari has everything that the hooks need."""
        state = getattr(layer, "_slicing_state", None)
        request_class = getattr(state, "_slice_request_class", None)
        return (
            all(hasattr(state, name) for name in _STATE_ATTRIBUTES)
            and all(hasattr(layer, name) for name in _LAYER_ATTRIBUTES)
            and (isinstance(layer, Labels) or hasattr(layer, "_calc_data_range"))
            and all(hasattr(request_class, name) for name in _REQUEST_ATTRIBUTES)
        )

    def remove(self) -> None:
        self.discard_placeholders()
        self._state.__class__ = self._state_class
        del self._state.hooks
        for name in _LAYER_HOOKS:
            vars(self._layer).pop(name, None)

    def redraw_layer(self, *, is_thumbnail_only: bool = False) -> None:
        """Slice the layer again, in this thread, whether or not napari slices asynchronously."""
        if self._layer.visible:
            self._layer.set_view_slice()
            self._layer._refresh_sync(data_displayed=not is_thumbnail_only, thumbnail=self.is_final)

    def discard_placeholders(self) -> None:
        """Empty a slice that is not final, or that napari would not have made."""
        if self.is_final and self._grid is None:
            return
        state, slice_input = self._state, self._state._slice_input
        # napari slices again only if the position has changed.
        point = tuple(np.nextafter(slice_input.world_slice.point, np.inf))
        slice_input = replace(slice_input, world_slice=slice_input.world_slice.copy_with(point))
        state._slice_input = slice_input
        state._slice = state._slice.make_empty(
            slice_input=slice_input,
            rgb=getattr(self._layer, "rgb", False),
            dtype=state._slice.image.view.dtype,
        )
        self._grid = None
        self._set_final(True)

    def make_request(self, make_request: Callable[[], Any]) -> Callable[[], Any]:
        """Return the function that computes the next slice."""
        self._content = None
        is_accepted = self._source.accepts_data()
        if is_accepted:  # With this, napari 0.10.0 reads the coarsest level of 2-D data at once.
            self._layer._level_materializer = None
        request = make_request()
        if is_accepted and not request._slice_out_of_bounds():
            return partial(self._make_response, request)
        return request  # type: ignore[no-any-return]

    def apply_response(self, response: Any) -> None:
        content, state = self._content, self._state
        if response.request_id < state._slice.request_id:  # From before the hooks were added.
            return
        if content is None:
            self._source.stop_loading()
        self._grid = content.grid if content else None
        if content and not content.is_final:
            # Unlike that of `Image`, this method does not adjust the contrast.
            _find_base_method(self._state_class, "_update_slice_response")(state, response)
            self._set_final(False)
            return
        was_final, self.is_final = self.is_final, True
        self._state_class._update_slice_response(state, response)
        if self._pending_contrast_options is not None and not response.empty:
            options, self._pending_contrast_options = self._pending_contrast_options, None
            self._layer.reset_contrast_limits(**options)
        if not was_final:
            state.loaded_data.emit()

    def _make_response(self, request: Any) -> Any:
        """Compute `request` as napari does, but with the pixels of the source."""
        layer, slice_input = self._layer, request.slice_input
        levels = layer.data if request.multiscale else [layer.data]
        axes, is_volume = slice_input.displayed, slice_input.ndisplay == 3
        spans = [slice(None)] * layer.ndim
        scale, translate = np.ones(layer.ndim), np.zeros(layer.ndim)
        scale[axes] = request.downsample_factors[request.data_level][axes]
        if request.multiscale and not is_volume:
            spans = [slice(first, last + 1) for first, last in request.corner_pixels.T.tolist()]
            # napari stretches each level to the extent of level 0.
            if level_grid := self._source.get_level_grid(levels[request.data_level]):
                spacing, origin = np.array(level_grid)[:, axes]
                scale[axes], translate[axes] = spacing, origin - (spacing - 1) / 2
            translate += request.corner_pixels[0] * scale

        def read_slice(array: Any, key: SliceKey) -> Pixels:
            self._content = self._source.read_slice(array, key, axes, is_volume=is_volume)
            return self._content.pixels

        def make_view(level: int, read_pixels: Any, spans: list[slice] | None) -> Any:
            data_slice = request._thick_slice_at_level(level)
            pixels = request._project_thick_slice(
                _ArrayProxy(levels[level], read_pixels),
                data_slice if request.multiscale else request.data_slice,
                spans,
            )
            return self._state._slice.image.from_view(pixels.transpose(request._get_order()))

        image = make_view(request.data_level, read_slice, spans)
        thumbnail = make_view(len(levels) - 1, self._source.read_thumbnail, None)
        if is_volume:
            # napari shifts a volume by the offset of the level that it asked for, unrotated.
            offset = (scale - 1) / 2
            shift = np.linalg.solve(get_linear_matrix(layer), offset * layer.scale)
            translate = offset - shift
            if self._content and (grid := self._content.grid):
                scale, translate = np.array(grid.spacing), grid.origin - shift
        return replace(
            self._state._slice,
            image=image,
            thumbnail=thumbnail,
            tile_to_data=Affine(scale, translate, ndim=layer.ndim, name="tile2data"),
            slice_input=slice_input,
            request_id=request.id,
            empty=False,
        )

    def _set_final(self, is_final: bool) -> None:
        if is_final != self.is_final:
            self.is_final = is_final
            self._state.loaded_data.emit()

    def _require_final_slice(self) -> bool:
        """Return whether the slice is final. A script or plugin in the GUI thread waits for it."""
        if not (self.is_final or _is_called_by_napari()) and current_thread() is main_thread():
            self._source.finish_loading()
        return self.is_final

    def _get_value(self, get_value: Callable[[Any], Any], position: Any) -> Any:
        with self.slice_lock:
            if not self.is_final:
                index = np.round(self._layer._transforms[0].inverse(position)).astype(int)
                if not (self._source.is_exact_at(index) or self._require_final_slice()):
                    return None
            return get_value(position)

    def _get_value_3d(
        self,
        get_value: Callable[..., Any],
        start_point: Any,
        end_point: Any,
        dims_displayed: list[int],
    ) -> Any:
        with self.slice_lock:
            if start_point is None or end_point is None or not self._require_final_slice():
                return None
            return self._get_ray_value(get_value, start_point, end_point, dims_displayed)

    def _get_ray_value(
        self, get_value: Callable[..., Any], start: Pixels, end: Pixels, axes: list[int]
    ) -> Any:
        if (grid := self._grid) is None:
            return get_value(start, end, axes)
        # napari assumes that the slice spans the layer, from 0 to its shape.
        low = np.subtract(grid.origin, np.divide(grid.spacing, 2)) + 0.5
        size = np.multiply(grid.shape, grid.spacing)
        fractions = [((point - low) / size)[axes] for point in (start, end)]
        if (segment := _clip_to_unit_cube(*fractions)) is None:
            return None
        points = np.array([start, end], float)
        points[:, axes] = segment * self._layer.level_shapes[0][axes]
        value = get_value(*points, axes)
        return (grid.level, value[1]) if isinstance(value, tuple) else value

    def _calc_data_range(
        self, calculate_range: Callable[..., Any], mode: str = "data", **options: Any
    ) -> Any:
        if mode == "slice" and not self._require_final_slice():
            self._pending_contrast_options = options
            return self._layer.contrast_limits
        return calculate_range(mode, **options)


def supports_synchronous_slicing(viewer: ViewerModel) -> bool:
    return hasattr(getattr(viewer, "_layer_slicer", None), "submit")


def slice_hooked_layers_synchronously(viewer: ViewerModel) -> None:
    """Keep layers with `SliceHooks` out of napari's slicing thread.

    They never wait, and another layer in that thread would keep their previous plane on screen.
    """
    slicer = viewer._layer_slicer
    submit = slicer.submit

    def submit_other_layers(*, layers: Iterable[Any], dims: Any, force: bool = False) -> Any:
        other_layers = []
        for layer in layers:
            state = layer._slicing_state
            if not hasattr(state, "hooks"):
                other_layers.append(layer)
            elif force:
                state.set_slice_input_from_dims(dims, force)
                state.hooks.redraw_layer()
            else:
                layer._slice_dims(dims)
        return submit(layers=other_layers, dims=dims, force=force) if other_layers else None

    slicer.submit = submit_other_layers  # type: ignore[method-assign]


@cache
def _make_hooked_class(state_class: Any) -> type:
    class HookedSlicingState(state_class):  # type: ignore[misc]
        hooks: SliceHooks

        @property
        def loaded(self) -> bool:
            # napari's layer list would animate a spinner, which repaints the entire window.
            return super().loaded and (self.hooks.is_final or _is_called_by_napari())

        def _set_view_slice(self) -> None:
            with self.hooks.slice_lock:
                super()._set_view_slice()

        def _make_slice_request_internal(self, **arguments: Any) -> Any:
            return self.hooks.make_request(
                partial(super()._make_slice_request_internal, **arguments)
            )

        def _update_slice_response(self, response: Any) -> None:
            self.hooks.apply_response(response)

    return HookedSlicingState


def _find_base_method(state_class: type, name: str) -> Any:
    return next(vars(base)[name] for base in reversed(state_class.__mro__) if name in vars(base))


def _is_called_by_napari() -> bool:
    """Return whether a layer's method was called by napari's interface, and not by other code."""
    frame = inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if not module.startswith((__name__, "napari.layers.", "napari.utils._proxies")):
            return bool(module.startswith(("napari.", "app_model.", "in_n_out.")))
        frame = frame.f_back
    return True


def _clip_to_unit_cube(start: Pixels, end: Pixels) -> Pixels | None:
    """Return the end points of the part of a segment that is inside the cube, if there is one."""
    direction = np.where(start == end, 1e-12, end - start)
    crossings = np.array([-start, 1 - start]) / direction
    enter, leave = max(crossings.min(0).max(), 0), min(crossings.max(0).min(), 1)
    return start + np.outer([enter, leave], direction) if enter < leave else None
