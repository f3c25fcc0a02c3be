"""The race as a bar chart in SVG. It brings its own background, so it reads the same on any page."""

from html import escape

from benchmarks.race.markdown import number
from benchmarks.race.plan import DEFAULT_PEERS, LANGGRAPH, OURS, TUNED
from benchmarks.race.rows import Row

_WIDTH, _LEFT, _LONGEST, _TOP, _BAR, _ROW = 820, 210, 380, 112, 16, 84
_INK, _FAINT = "#1f2328", "#59636e"
_SERIES = (
    ((OURS,), OURS.label, "#0969da", 24),
    ((LANGGRAPH,), LANGGRAPH.label, "#bf8700", 114),
    ((TUNED,), TUNED.label, "#6e7781", 296),
    (DEFAULT_PEERS, "pydantic-ai or Agents SDK, untuned", "#c2cad3", 506),
)
"""A bar shows the best of its entrants. Then come its label, its colour, and where its key is."""


def draw(rows: list[Row]) -> str:
    if not rows:
        raise SystemExit("A chart needs Jingwei's laps on the stock server. Race there too.")
    height = _TOP + _ROW * len(rows) + 4
    title = "Speed on a stock Temporal server"
    note = "A scripted model, so only the runtime is timed. Longer is faster, and each row has its own scale."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" role="img" font-size="13" '
        'font-family="system-ui, Helvetica, Arial, sans-serif">',
        f"<title>{title}</title>",
        f'<rect x="0.5" y="0.5" width="{_WIDTH - 1}" height="{height - 1}" rx="8" '
        'fill="#ffffff" stroke="#d1d9e0"/>',
        _text(24, 36, title, 'font-size="17" font-weight="600"'),
        _text(24, 57, note, fill=_FAINT),
    ]
    for _, label, colour, x in _SERIES:
        parts += [_bar(x, 74, 14, colour), _text(x + 20, 86, label)]
    for index, row in enumerate(rows):
        parts += _group(row, _TOP + index * _ROW)
    return "\n".join([*parts, "</svg>\n"])


def _group(row: Row, top: float) -> list[str]:
    parts = [_text(_LEFT - 12, top + 36, row.title, 'text-anchor="end" font-size="14"')]
    fastest = min(map(row.lead, row.values))
    for place, (entrants, _, colour, _) in enumerate(_SERIES):
        entrant = row.best_of(*entrants)
        if entrant is None:
            continue
        lead, y = row.lead(entrant), top + place * _BAR
        length, figure = _LONGEST * fastest / lead, f"{number(row.values[entrant])} {row.unit}"
        parts.append(_bar(_LEFT, y, length, colour))
        if entrant is OURS:
            parts.append(_text(_LEFT + length + 6, y + 12, figure, 'font-weight="700"'))
        else:
            verdict = f"{lead:.1f}× slower" if lead >= 1 else f"{1 / lead:.1f}× faster"
            parts.append(_text(_LEFT + length + 6, y + 12, f"{figure}, {verdict}", fill=_FAINT))
    return parts


def _bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{_BAR - 2}" rx="2" fill="{colour}"/>'


def _text(x: float, y: float, words: str, style: str = "", fill: str = _INK) -> str:
    return f'<text x="{x:.1f}" y="{y}" fill="{fill}" {style}>{escape(words)}</text>'
