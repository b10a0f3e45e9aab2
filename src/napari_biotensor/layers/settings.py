"""The plugin's page in napari's preferences."""

from typing import Any

from napari.settings import get_plugin_settings

from napari_biotensor.client.context import get_default_context

PLUGIN_NAME = "napari-biotensor"


def get_volume_budget() -> int:
    """Return the bytes that the visible layers may occupy in 3-D."""
    return int(_get_memory_settings().volume_mib) * 2**20


def bind_cache_size() -> None:
    """Apply the chunk cache preference now and whenever it changes. Idempotent."""
    _get_memory_settings().events.cache_mib.connect(_apply_cache_size)
    _apply_cache_size()


def _apply_cache_size() -> None:
    cache = get_default_context().chunk_cache
    capacity = _get_memory_settings().cache_mib * 2**20
    if capacity != cache.max_bytes:
        cache.set_capacity(capacity)


def _get_memory_settings() -> Any:
    """Return the "memory" settings, whose class napari generates from `napari.yaml`."""
    return get_plugin_settings(PLUGIN_NAME).memory  # type: ignore[attr-defined]
