"""Parse and convert units of length and time, in the spellings that image files use.

This uses a lookup table because pint parses "px" as a CSS pixel and "a.u." as mass times years.
"""

import math
import unicodedata
from fractions import Fraction

MICROMETER = "micrometer"
SECOND = "second"

# The name and power of ten of each SI prefix, by symbol.
_SI_PREFIXES = {
    "": ("", 0),
    "k": ("kilo", 3),
    "d": ("deci", -1),
    "c": ("centi", -2),
    "m": ("milli", -3),
    "μ": ("micro", -6),
    "u": ("micro", -6),
    "n": ("nano", -9),
    "p": ("pico", -12),
    "f": ("femto", -15),
}
# For each standard unit, the conversion factor from each unit name.
_CONVERSION_FACTORS = {
    MICROMETER: {
        "micron": Fraction(1),
        "å": Fraction(1, 10_000),
        "angstrom": Fraction(1, 10_000),
        "ångström": Fraction(1, 10_000),
        "in": Fraction(25_400),
        "inch": Fraction(25_400),
        "inches": Fraction(25_400),
    },
    SECOND: {
        "min": Fraction(60),
        "minute": Fraction(60),
        "h": Fraction(3600),
        "hr": Fraction(3600),
        "hour": Fraction(3600),
        "d": Fraction(86_400),
        "day": Fraction(86_400),
    },
}
for _symbol, (_prefix, _power) in _SI_PREFIXES.items():
    for _name in (f"{_symbol}m", f"{_prefix}meter", f"{_prefix}metre"):
        _CONVERSION_FACTORS[MICROMETER][_name] = Fraction(10) ** (_power + 6)
    for _name in (f"{_symbol}s", f"{_symbol}sec", f"{_prefix}second"):
        _CONVERSION_FACTORS[SECOND][_name] = Fraction(10) ** _power
# Unit names that mean "uncalibrated". OME uses "reference frame" for raw stage coordinates.
_PLACEHOLDERS = ("pixel", "px", "voxel", "referenceframe", "unit", "a.u", "none", "unknown")


def to_standard_unit(value: float, unit: str) -> tuple[float, str] | None:
    """Convert `value` to micrometers or seconds, and return it with the new unit.

    Return None if `value` is not finite, or `unit` is neither a length nor a time.
    """
    name = _normalize_unit(unit)
    if not math.isfinite(value):
        return None
    for spelling in (name, name.removesuffix("s")):
        for standard_unit, factors in _CONVERSION_FACTORS.items():
            if factor := factors.get(spelling):
                return value * factor.numerator / factor.denominator, standard_unit
    return None


def is_placeholder(unit: str) -> bool:
    """Return whether `unit` only indicates that the axis is uncalibrated."""
    return _normalize_unit(unit).removesuffix("s") in _PLACEHOLDERS


def to_standard_scale(value: float, unit: str) -> tuple[float, str] | None:
    """Convert a pixel size like `to_standard_unit`, but drop its sign, and return None for 0."""
    return to_standard_unit(abs(value), unit) if value else None


def convert_value(value: float, unit: str, target_unit: str) -> float:
    """Convert `value` to `target_unit`. Return it unchanged if the units are not convertible."""
    source = to_standard_unit(value, unit)
    target = to_standard_unit(1.0, target_unit)
    return source[0] / target[0] if source and target and source[1] == target[1] else value


def _normalize_unit(unit: str) -> str:
    return unicodedata.normalize("NFKC", unit).casefold().replace(" ", "").rstrip(".")
