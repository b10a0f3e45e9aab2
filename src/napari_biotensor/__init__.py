"""Lazy, calibrated, multiscale access to images on a tensor server or in local directories."""

import lazy_loader

# The names in `__init__.pyi` are imported on first use, because napari imports every plugin.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
