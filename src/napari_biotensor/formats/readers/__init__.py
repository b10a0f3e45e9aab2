"""One module or subpackage for each file format."""
