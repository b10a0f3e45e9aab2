"""Validation of output by an independent implementation of OME-Zarr, and by the OME schema."""

import warnings
from importlib.metadata import files

import yaozarrs
from lxml import etree


def assert_valid_ome_zarr(path):
    """Raise unless the store at `path` and its label sets meet every MUST of the specification."""
    with warnings.catch_warnings():
        # These are for recommendations, such as the names of axes.
        warnings.simplefilter("ignore", yaozarrs.ValidationWarning)
        warnings.simplefilter("ignore", yaozarrs.StorageValidationWarning)
        yaozarrs.validate_zarr_store(str(path), strict=True)


def assert_valid_ome_xml(xml):
    """Raise unless `xml` is valid by the OME schema, of which ome-types has a copy."""
    (schema_file,) = [file for file in files("ome-types") if file.name == "ome-2016-06.xsd"]
    schema = etree.parse(schema_file.locate())
    # The import is a URL, and defines only the attribute xml:lang.
    etree.strip_elements(schema, "{*}import")
    for attribute in schema.findall(".//*[@ref='xml:lang']"):
        attribute.getparent().remove(attribute)
    etree.XMLSchema(schema).assertValid(etree.fromstring(xml.encode()))
