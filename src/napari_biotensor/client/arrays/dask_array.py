"""A dask array whose task graph is built on demand."""

import math
from typing import Any

import dask.array as da
import numpy as np

from napari_biotensor.client.arrays.lazy_view import LazyView
from napari_biotensor.core.grid import Pixels


class TensorArray(da.Array):
    """A dask array of one resolution level of a tensor.

    Basic indexing returns another `TensorArray`, and `numpy.asarray` reads it directly through
    the chunk cache. The task graph is built when any other dask operation first needs it. After
    an in-place modification, the array behaves as a plain dask array.
    """

    # Slots, because dask clears an array's __dict__ to invalidate its cached properties.
    __slots__ = ("_has_graph", "_view", "_view_chunks")
    _view: LazyView
    _has_graph: bool
    _view_chunks: tuple[tuple[int, ...], ...] | None

    def __new__(cls, view: LazyView) -> "TensorArray":
        self = object.__new__(cls)
        for name, value in (("_view", view), ("_has_graph", False), ("_view_chunks", None)):
            object.__setattr__(self, name, value)
        return self

    def __init__(self, view: LazyView) -> None:
        # With query planning, dask's initializer would interpret `view` as an expression.
        pass

    @property
    def lazy_view(self) -> LazyView | None:
        """The view that the array reads, or None after an in-place modification."""
        is_modified = self._has_graph and super().name != self._view.name
        return None if is_modified else self._view

    @property
    def shape(self) -> tuple[Any, ...]:
        return view.shape if (view := self.lazy_view) else tuple(map(sum, self.chunks))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        return view.dtype if (view := self.lazy_view) else super().dtype

    @property  # type: ignore[misc]
    def chunks(self) -> Any:
        if self._has_graph:
            return super().chunks
        if self._view_chunks is None:
            chunks = self._view.get_dask_chunks(self._view.reader.block_shape)
            object.__setattr__(self, "_view_chunks", chunks)
        return self._view_chunks

    def __getitem__(self, key: Any) -> Any:
        if (view := self.lazy_view) and (selection := view.apply_index(key)):
            return TensorArray(selection)
        return super().__getitem__(key)  # type: ignore[no-untyped-call]

    def __array__(self, dtype: Any = None, copy: bool | None = None, **kwargs: Any) -> Pixels:
        if view := self.lazy_view:
            return view.read_interactively().astype(dtype or view.dtype, copy=False)
        return np.asarray(super().__array__(dtype, copy, **kwargs))  # type: ignore[no-untyped-call]

    def __reduce__(self) -> Any:
        return (TensorArray, (view,)) if (view := self.lazy_view) else super().__reduce__()  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.copy()

    def copy(self) -> Any:
        """Return a lazy array of the same pixels."""
        return TensorArray(view) if (view := self.lazy_view) else super().copy()  # type: ignore[no-untyped-call]

    def __getattr__(self, name: str) -> Any:
        # Build the graph only for attributes that dask declares, not for every `hasattr` check.
        if self._has_graph or not (hasattr(da.Array, name) or name == "_expr"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        self._build_graph()
        return getattr(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not self._has_graph:
            self._build_graph()
        super().__setattr__(name, value)

    def _build_graph(self) -> None:
        view = self._view
        # With `inline_array`, the graph is one blockwise layer, which is sliced in constant time.
        plain_array = da.from_array(
            view,
            self.chunks,
            name=view.name,
            asarray=False,
            fancy=False,
            meta=np.empty((0,) * view.ndim, view.dtype),
            inline_array=True,
        )
        # dask stores its state in slots or, with query planning, in the instance dictionary.
        state: Any = object.__getstate__(plain_array)
        attributes = state[1] if isinstance(state, tuple) else state
        for name, value in {**attributes, "_has_graph": True}.items():
            object.__setattr__(self, name, value)
