"""Root attributes of older formats, as the current one would hold them. The files are never changed."""

from typing import Any


def upgraded(attributes: dict[str, Any]) -> dict[str, Any]:
    return _from_format_1(attributes) if attributes["format_version"] == 1 else attributes


def _from_format_1(attributes: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew only the median and the largest of the images' peaks."""

    def recipe(stored: dict[str, Any]) -> dict[str, Any]:
        loading = dict(stored["loading"])
        peaks = max(loading.pop("peaks"), attributes.get("peaks", [0, 0]), key=any)  # Zero with test images only.
        return stored | {"loading": loading | {"value_range": _value_range(peaks, loading["dtype"])}}

    match attributes["kind"]:
        case "maps":
            return attributes | {"recipe": recipe(attributes["recipe"])}
        case "model":
            return attributes | {"recipes": [recipe(stored) for stored in attributes["recipes"]]}
        case "features":
            return attributes | {"value_range": _value_range(attributes["peaks"], "")}
    return attributes


def _value_range(peaks: list[float], dtype: str) -> dict[str, Any]:
    typical, largest = peaks
    least = 0.0 if "int" in dtype else typical
    return {"least": [least, least], "largest": [largest, 0.0], "typical_peak": typical, "dtype": dtype}
