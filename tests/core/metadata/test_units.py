"""Parsing of unit names."""

import pytest

from napari_biotensor.core.metadata import units


@pytest.mark.parametrize(
    "unit", ["µm", "μm", "um", "UM", "Micron", "microns", " micrometre ", "micrometer"]
)
def test_micrometer_spellings_convert_to_standard_unit(unit):
    assert units.to_standard_unit(2, unit) == (2, units.MICROMETER)


@pytest.mark.parametrize("unit", ["", "px", "a.u.", "frame", "index"])
def test_unit_that_is_neither_length_nor_time_converts_to_none(unit):
    assert units.to_standard_unit(2, unit) is None
