"""Draws p95 TTFP against load, as an SVG, from saved results."""

import math
from html import escape
from itertools import cycle

from talkwire.bench.report import Result

WIDTH, HEIGHT = 720, 380
LEFT, RIGHT, TOP, BOTTOM = 56, 690, 64, 326
COLOURS = ("#1a66cc", "#c2410c", "#15803d", "#7e22ce")
INK, GRID = "#24292f", "#e3e6ea"


def plot(results: list[Result]) -> str:
    """One line for each `config_name`, through its Poisson runs. Raises ValueError if there are none."""
    lines: dict[str, list[tuple[float, float, bool]]] = {}
    for result in results:
        if "request_rate" in result and result["p95_ttfp_ms"] is not None:
            streams = result["request_rate"] * result["mean_audio_duration_s"]
            is_clean = not (result["stalled"] or result["failed"])
            lines.setdefault(result["config_name"], []).append((streams, result["p95_ttfp_ms"], is_clean))
    if not lines:
        raise ValueError("no result has a request rate")
    across, up = (_ticks(max(point[axis] for line in lines.values() for point in line)) for axis in (0, 1))

    def x(streams: float) -> str:
        return f"{LEFT + (RIGHT - LEFT) * streams / across[-1]:.1f}"

    def y(milliseconds: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * milliseconds / up[-1], 1)

    parts = [
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        '<text x="16" y="26" font-size="15" font-weight="600">Time to first audio, p95, in milliseconds</text>',
        f'<text x="{(LEFT + RIGHT) / 2}" y="{HEIGHT - 14}" text-anchor="middle">Real-time streams</text>',
        f'<text x="{RIGHT}" y="48" text-anchor="end">hollow: some stalled or failed</text>',
    ]
    for tick in up:
        parts.append(f'<path d="M{LEFT} {y(tick)}H{RIGHT}" stroke="{GRID}"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{y(tick) + 4}" text-anchor="end">{tick:g}</text>')
    parts += [f'<text x="{x(tick)}" y="{BOTTOM + 18}" text-anchor="middle">{tick:,g}</text>' for tick in across]
    legend: list[str] = []
    for (name, points), colour in zip(lines.items(), cycle(COLOURS)):
        path = " ".join(f"{x(streams)},{y(ms)}" for streams, ms, _ in sorted(points))
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        for streams, ms, is_clean in points:
            fill = colour if is_clean else "white"
            parts.append(
                f'<circle cx="{x(streams)}" cy="{y(ms)}" r="4" fill="{fill}" stroke="{colour}" stroke-width="2"/>'
            )
        legend.append(f'<tspan fill="{colour}" dx="{16 if legend else 0}">● {escape(name)}</tspan>')
    parts.append(f'<text x="16" y="48" font-weight="600">{"".join(legend)}</text>')
    style = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" {style}>'
    return "\n".join([opening, *parts, "</svg>\n"])


def _ticks(largest: float) -> list[float]:
    """Round numbers from 0 to just past `largest`."""
    magnitude = 10.0 ** math.floor(math.log10(largest / 6))
    step = next(magnitude * factor for factor in (1, 2, 2.5, 5, 10) if magnitude * factor * 7 >= largest)
    return [step * index for index in range(math.ceil(largest / step) + 1)]
