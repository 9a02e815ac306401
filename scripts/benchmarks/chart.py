"""Draws the ratios to TCP as an SVG bar chart, on a logarithmic scale."""

import math
from html import escape

ROW, LABELS, DECADE, TOP = 22, 270, 190, 34


def draw(ratios: list[tuple[str, float]]) -> str:
    origin, height = LABELS + DECADE // 3, TOP + ROW * len(ratios) + 26

    def x(ratio: float) -> float:
        return origin + DECADE * math.log10(min(max(ratio, 0.5), 200))

    def text(left: float, base: int, words: str, anchor: str = "start") -> str:
        return f'<text x="{left:.0f}" y="{base}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{x(200) + 50:.0f}" height="{height}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(origin, 18, "Times better than loopback TCP"),
    ]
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
    return "\n".join([*parts, "</svg>", ""])
