"""The entry point of `python -m napari_biotensor.cli`."""

from napari_biotensor.cli import main

main()
