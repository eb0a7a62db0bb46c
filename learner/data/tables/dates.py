"""Parses columns of dates as days since 1970, and derives their hour, weekday and month."""

import calendar
import contextlib
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from terafit.learner.data.tables import arrays, values
from terafit.learner.data.tables.arrays import Array
from terafit.learner.runtime.arrays import Floats

_MILLISECONDS_PER_HOUR = 3_600_000
_OFFSET = re.compile(r":\d\d(?:\.\d+)? ?([-+]\d\d(?::?\d\d)?)$")


def zone_of(kind: arrays.DataType, texts: Iterable[str]) -> str:
    """Returns the time zone that a column's type declares, or else the UTC offset in these texts.

    Of several offsets, as with summer time, it takes the greatest, which keeps every midnight on its own day.
    """
    if pa.types.is_timestamp(kind):
        return "" if kind.tz in (None, "UTC") else str(kind.tz)
    offsets = [match[1] for text in texts if (match := _OFFSET.search(text))]
    greatest = max(offsets, key=_offset_ms, default="")
    return greatest if greatest and _offset_ms(greatest) else ""


def _offset_ms(offset: str) -> int:
    """Converts a UTC offset such as `+09:00` to milliseconds."""
    digits = offset[1:].replace(":", "").ljust(4, "0")
    return int(f"{offset[0]}60000") * (60 * int(digits[:2]) + int(digits[2:]))


def part_of(days: Any, part: str, zone: str = "") -> Any:
    """Returns the hour, weekday or month of finite days since 1970 (one or an array), as an index in `PARTS[part]`."""
    # Rounding first keeps 9:00 from becoming 8:59:59.9999999.
    moments = np.rint(days * (24 * _MILLISECONDS_PER_HOUR)).astype(np.int64)
    if zone.startswith(("+", "-")):
        moments += _offset_ms(zone)
    elif zone:
        zoned = arrays.from_numpy(np.ravel(moments)).view(pa.timestamp("ms", zone))
        moments = arrays.integers(pc.local_timestamp(zoned).view(pa.int64())).reshape(np.shape(days))
    hours = moments // _MILLISECONDS_PER_HOUR
    if part == "hour":
        return hours % 24
    if part == "weekday":
        return (hours // 24 + calendar.THURSDAY) % 7
    return (hours // 24).astype("M8[D]").astype("M8[M]").astype(np.int64) % 12


def read_days(texts: Array, date_format: str) -> Floats:
    """Returns `values.days` of each text. Arrow parses most of them, which is many times faster."""
    days = _parse_formatted(texts, date_format) if date_format else _parse_iso(texts)
    left = np.flatnonzero(np.isnan(days))
    rest = arrays.strings(texts.take(arrays.from_numpy(left)))
    days[left] = [values.days(text, date_format) for text in rest]
    return days


def _parse_iso(texts: Array) -> Floats:
    for old, new in ("", ""), (" UTC$", "Z"), (values.SHORT_HOUR, r"\10\2"):
        formatted = pc.replace_substring_regex(texts, old, new) if old else texts
        for zone in None, "UTC":
            with contextlib.suppress(pa.ArrowInvalid):
                return arrays.floats(formatted.cast(pa.timestamp("us", zone)))
    return np.full(len(texts), np.nan)


def _parse_formatted(texts: Array, date_format: str) -> Floats:
    if date_format == values.EPOCH_SECONDS:
        with contextlib.suppress(pa.ArrowInvalid):
            return arrays.floats(texts.cast(pa.int64())) / values.SECONDS_PER_DAY
    if date_format == values.EPOCH_SECONDS or not values.is_portable(date_format):
        return np.full(len(texts), np.nan)
    moments = pc.strptime(texts, format=date_format, unit="s", error_is_null=True)
    # Arrow takes 31 February for 3 March, so a month's first days are read again.
    return np.where(arrays.integers(pc.day(moments)) > 3, arrays.floats(moments), np.nan)
