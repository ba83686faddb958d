"""The ratios that have a target, as an SVG: for each, roster's bar above the other side's."""

from html import escape

from .tables import METRICS, amount, conditions, outcome

_WIDTH, _TOP, _STEP, _LEFT, _BARS = 980, 104, 46, 310, 300
_STYLE = """
text { font: 13px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 19px; font-weight: 600 } .strong { font-weight: 600 }
.note { font-size: 12px; fill: #59636e } .met { fill: #1a7f37 } .missed { fill: #bc4c00 }
.page { fill: #fff } .band { fill: #f6f8fa } .ours { fill: #0969da } .theirs { fill: #afb8c1 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 } .met { fill: #3fb950 } .missed { fill: #f0883e }
  .page { fill: #0d1117 } .band { fill: #151b23 } .ours { fill: #4493f8 } .theirs { fill: #59636e }
}
"""


def _text(x: float, y: float, words: str, style: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y}" class="{style}" text-anchor="{anchor}">{escape(words)}</text>'


def _pair(line: dict, y: int) -> list[str]:
    figures, metric = line["asyncio"], line["metric"]
    longest = max(figures["ours"], figures["theirs"])
    verdict = "met" if line["met"] else "missed"
    parts = [
        _text(24, y + 20, line["work"], "strong"),
        _text(24, y + 36, METRICS[metric] + (" time" if metric in ("cpu", "wall") else ""), "note"),
        _text(_WIDTH - 24, y + 20, outcome(figures["result"], line), f"strong {verdict}", "end"),
        _text(_WIDTH - 24, y + 36, f"target ≤ {outcome(line['target'], line)}: {verdict}", "note", "end"),
    ]
    for side, label, top in (("ours", "roster", y + 9), ("theirs", line["against"], y + 25)):
        width = max(2, _BARS * figures[side] / longest)
        words = f"{amount(figures[side], metric)} · {label}"
        parts.append(f'<rect x="{_LEFT}" y="{top}" width="{width:.1f}" height="12" rx="2" class="{side}"/>')
        parts.append(_text(_LEFT + width + 8, top + 11, words, "" if side == "ours" else "note"))
    return parts


def chart(run: dict) -> str:
    lines = [
        line
        for line in run["lines"]
        if line["target"] is not None and line["against"] and line["row"] != "memory"
    ]
    height = _TOP + _STEP * len(lines) + 12
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}"',
        f' viewBox="0 0 {_WIDTH} {height}">',
        f"<title>roster beside its peers</title><style>{_STYLE}</style>",
        f'<rect width="{_WIDTH}" height="{height}" rx="8" class="page"/>',
        _text(24, 40, "roster beside its peers", "title"),
        _text(24, 64, "Shorter is better. Each pair of bars has its own scale, from zero. On asyncio."),
        _text(24, 84, conditions(run), "note"),
    ]
    for number, line in enumerate(lines):
        y = _TOP + number * _STEP
        if number % 2 == 0:
            parts.append(f'<rect x="12" y="{y}" width="{_WIDTH - 24}" height="{_STEP}" rx="4" class="band"/>')
        parts += _pair(line, y)
    return "\n".join([*parts, "</svg>\n"])
