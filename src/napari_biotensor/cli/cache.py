"""The `cache` command."""

from typing import Annotated

from typer import Option


def manage_cache(
    size: Annotated[
        float | None, Option("--size", metavar="GIB", help="Set the size limit, in GiB.")
    ] = None,
    enabled: Annotated[
        bool | None,
        Option("--on/--off", help="Turn the cache on, or off and empty it.", show_default=False),
    ] = None,
    clear: Annotated[bool, Option("--clear", help="Delete all cached pixels.")] = False,
) -> None:
    """Show or change the disk cache of pixels from remote servers."""
    from napari_biotensor.client.chunks import disk_cache

    settings = disk_cache.read_cache_settings()
    if size is not None or enabled is not None:
        settings = disk_cache.DiskCacheSettings(
            settings.is_enabled if enabled is None else enabled,
            settings.max_gib if size is None else size,
        )
        disk_cache.write_cache_settings(settings)
    if clear:
        disk_cache.open_disk_cache().clear()
    state = "on" if settings.is_enabled else "off"
    print(f"The disk cache is {state}, with a limit of {settings.max_gib:g} GiB.")
    print(disk_cache.format_cache_usage())
