"""The symbols of units, and their names in any language from the Unicode locale data."""

from functools import cache

from babel.units import format_unit

# Each unit's name in that data, and the ways in which it is written in every language.
_METRIC = {
    "length-kilometer": "km", "length-meter": "m", "length-centimeter": "cm", "length-millimeter": "mm",
    "length-micrometer": "µm μm", "length-nanometer": "nm",
    "area-square-kilometer": "km² km2", "area-square-meter": "m² m2 qm sqm", "area-square-centimeter": "cm² cm2",
    "area-hectare": "ha", "volume-cubic-meter": "m³ m3", "volume-cubic-centimeter": "cm³ cm3",
    "volume-liter": "l L", "volume-deciliter": "dl dL", "volume-centiliter": "cl cL", "volume-milliliter": "ml mL",
    "mass-kilogram": "kg Kg kgs", "mass-gram": "g", "mass-milligram": "mg", "mass-microgram": "µg μg mcg",
    "duration-hour": "h", "duration-minute": "min", "duration-second": "s", "duration-millisecond": "ms",
    "duration-microsecond": "µs μs", "duration-nanosecond": "ns",
    "speed-kilometer-per-hour": "km/h kph kmh", "speed-meter-per-second": "m/s", "speed-mile-per-hour": "mph",
    "temperature-celsius": "°C ℃ ºC", "temperature-fahrenheit": "°F ℉ ºF", "angle-degree": "°",
    "concentr-percent": "%", "concentr-permille": "‰",
    "digital-terabyte": "TB", "digital-gigabyte": "GB", "digital-megabyte": "MB", "digital-kilobyte": "KB kB",
    "frequency-gigahertz": "GHz", "frequency-megahertz": "MHz", "frequency-kilohertz": "kHz", "frequency-hertz": "Hz",
    "power-gigawatt": "GW", "power-megawatt": "MW", "power-kilowatt": "kW", "power-watt": "W",
    "energy-kilowatt-hour": "kWh", "energy-kilocalorie": "kcal", "energy-kilojoule": "kJ",
    "electric-volt": "V", "electric-milliampere": "mA", "electric-ohm": "Ω",
    "pressure-millimeter-ofhg": "mmHg", "pressure-hectopascal": "hPa", "pressure-kilopascal": "kPa",
}  # fmt: skip


def by_symbol(units: dict[str, str]) -> dict[str, str]:
    """Turn a table of units and their symbols around."""
    return {symbol: unit for unit, symbols in units.items() for symbol in symbols.split()}


METRIC = by_symbol(_METRIC)


@cache
def unit_name(unit: str, language: str, is_plural: bool) -> str:
    count = "2" if is_plural else "1"
    return " ".join(format_unit(int(count), unit, "long", locale=language).replace(count, "", 1).split())
