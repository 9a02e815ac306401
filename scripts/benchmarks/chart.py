"""Draws the ratios to TCP as SVG charts."""

import math
from html import escape

ROW, LABELS, DECADE, TOP = 22, 270, 190, 34
COLOURS = ["#2a7ab0", "#3f9b54", "#c9920e", "#c0502a", "#7b52a8"]


def text(left: float, base: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{left:.0f}" y="{base:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def picture(width: float, height: int, parts: list[str]) -> str:
    size = f'width="{width:.0f}" height="{height}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([start, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>", ""])


def draw(ratios: list[tuple[str, float]]) -> str:
    """Bars, on a logarithmic scale."""
    origin, height = LABELS + DECADE // 3, TOP + ROW * len(ratios) + 26

    def x(ratio: float) -> float:
        return origin + DECADE * math.log10(min(max(ratio, 0.5), 200))

    parts = [text(origin, 18, "Times better than loopback TCP")]
    for tick in (1, 2, 5, 10, 20, 50, 100):
        parts.append(f'<path d="M{x(tick):.0f} {TOP - 6}V{height - 22}" stroke="#ccc"/>')
        parts.append(text(x(tick), height - 8, str(tick), "middle"))
    for row, (name, ratio) in enumerate(ratios):
        top, (left, right) = TOP + ROW * row, sorted((origin, x(ratio)))
        colour = "#2a7ab0" if ratio >= 0.95 else "#c0502a"
        size = f'width="{max(right - left, 1):.0f}" height="{ROW - 7}"'
        parts.append(f'<rect x="{left:.0f}" y="{top}" {size} fill="{colour}"/>')
        parts.append(text(LABELS - 8, top + 12, name, "end"))
        parts.append(text(right + 5, top + 12, f"{ratio:.3g}"))
    return picture(x(200) + 50, height, parts)


def draw_lines(requests: list[int], lines: dict[str, list[float]]) -> str:
    """A line for each size of reply, over the requests a connection."""
    highest = math.ceil(2 * max(max(ratios) for ratios in lines.values())) / 2
    left, right, bottom = 50, 50 + 3 * DECADE, 300

    def x(count: int) -> float:
        return left + DECADE * math.log10(count)

    def y(ratio: float) -> float:
        return bottom - (bottom - TOP) * (ratio - 0.5) / (highest - 0.5)

    parts = [text(left, 18, "Times better than loopback TCP, by the size of the reply")]
    for ratio in (halves / 2 for halves in range(1, int(2 * highest) + 1)):
        parts.append(f'<path d="M{left} {y(ratio):.0f}H{right}" stroke="{"#444" if ratio == 1 else "#ccc"}"/>')
        parts.append(text(left - 8, y(ratio) + 4, f"{ratio:g}", "end"))
    parts += [text(x(count), bottom + 18, f"{count:,}", "middle") for count in requests]
    parts.append(text((left + right) / 2, bottom + 38, "Requests a connection", "middle"))
    for row, (colour, (name, ratios)) in enumerate(zip(COLOURS, lines.items())):
        points = " ".join(f"{x(count):.0f},{y(ratio):.0f}" for count, ratio in zip(requests, ratios))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(f'<rect x="{right + 16}" y="{TOP + ROW * row}" width="14" height="4" fill="{colour}"/>')
        parts.append(text(right + 36, TOP + ROW * row + 7, name))
    return picture(right + 100, bottom + 48, parts)
