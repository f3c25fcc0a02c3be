"""The race as a bar chart in SVG. It brings its own background, so it reads the same on any page."""

from html import escape

from benchmarks.race.markdown import number
from benchmarks.race.plan import DEFAULT_PEERS, TUNED, Entrant
from benchmarks.race.rows import Row

_WIDTH, _LEFT, _LONGEST, _TOP, _BAR, _ROW = 820, 230, 420, 112, 16, 68
_INK, _FAINT = "#1f2328", "#59636e"
_SERIES = (
    ("Jingwei", "#0969da"),
    (TUNED.label, "#6e7781"),
    ("Faster default: pydantic-ai or OpenAI Agents SDK", "#c2cad3"),
)


def draw(rows: list[Row]) -> str:
    rows = [row for row in rows if None not in row.leads]
    if not rows:
        raise SystemExit("A chart needs the laps of a default peer and of the tuned one. Race them too.")
    bars = [_speeds(row) for row in rows]
    scale = _LONGEST / max(speed for group in bars for speed, _ in group)
    height = _TOP + _ROW * len(rows) + 4
    title = "Speed on Temporal, as a multiple of the faster default peer"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" role="img" font-size="13" '
        'font-family="system-ui, Helvetica, Arial, sans-serif">',
        f"<title>{title}</title>",
        f'<rect x="0.5" y="0.5" width="{_WIDTH - 1}" height="{height - 1}" rx="8" '
        'fill="#ffffff" stroke="#d1d9e0"/>',
        _text(24, 36, title, 'font-size="17" font-weight="600"'),
        _text(24, 57, "A scripted model, so only the runtime is timed. Longer is faster.", fill=_FAINT),
    ]
    for x, (label, colour) in zip((24, 124, 344), _SERIES, strict=True):
        parts += [_bar(x, 74, 14, colour), _text(x + 20, 86, label)]
    for index, (row, group) in enumerate(zip(rows, bars, strict=True)):
        top = _TOP + index * _ROW
        parts.append(_text(_LEFT - 12, top + 28, row.title, 'text-anchor="end" font-size="14"'))
        for place, ((speed, entrant), (_, colour)) in enumerate(zip(group, _SERIES, strict=True)):
            y, end = top + place * _BAR, _LEFT + speed * scale
            parts += [
                _bar(_LEFT, y, speed * scale, colour),
                _text(end + 6, y + 12, f"{speed:.1f}×", "" if place else 'font-weight="700"'),
                _text(end + 50, y + 12, f"{number(row.values[entrant])} {row.unit}", fill=_FAINT),
            ]
    return "\n".join([*parts, "</svg>\n"])


def _speeds(row: Row) -> list[tuple[float, Entrant]]:
    best = min((peer for peer in DEFAULT_PEERS if peer in row.values), key=row.lead)
    return [(row.lead(best) / row.lead(entrant), entrant) for entrant in (row.ours, TUNED, best)]


def _bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{_BAR - 2}" rx="2" fill="{colour}"/>'


def _text(x: float, y: float, words: str, style: str = "", fill: str = _INK) -> str:
    return f'<text x="{x:.1f}" y="{y}" fill="{fill}" {style}>{escape(words)}</text>'
