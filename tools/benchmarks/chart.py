"""Draws the speed section's CPU times as bars."""

from html import escape

from tools.benchmarks.harness import Table

WIDTH, TOP, LEFT, LONGEST, STEP = 700, 58, 130, 380, 34
# Each has a contrast of about 4 to 1 with both white and black, so no background is needed.
INK, OURS, THEIRS = "#737b85", "#2f7de1", "#8b939c"


def draw(table: Table) -> str:
    bars = sorted((float(row["CPU s"] or 0), str(row["crawler"])) for row in table.rows)
    ours = next(seconds for seconds, name in bars if name == "crawlkit")
    height = TOP + STEP * len(bars)
    summary = ", ".join(f"{name} {seconds:.1f}" for seconds, name in bars)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        f'role="img" font-family="system-ui, sans-serif" font-size="15" fill="{INK}">',
        f"<title>CPU seconds: {escape(summary)}</title>",
        '<text x="4" y="18" font-size="17" font-weight="bold">CPU seconds: less is better</text>',
        f'<text x="4" y="40">{escape(table.title)}</text>',
    ]
    for place, (seconds, name) in enumerate(bars):
        y, length = TOP + STEP * place, LONGEST * seconds / bars[-1][0]
        is_ours = name == "crawlkit"
        style = f' fill="{OURS}" font-weight="bold"' if is_ours else ""
        times = f" ({seconds / ours:.1f} × crawlkit)" if seconds > ours else ""
        lines += [
            f'<text x="{LEFT - 10}" y="{y + 17}" text-anchor="end"{style}>{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length:.1f}" height="24" rx="2" '
            f'fill="{OURS if is_ours else THEIRS}"/>',
            f'<text x="{LEFT + length + 8:.1f}" y="{y + 17}"{style}>{seconds:.1f}{times}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])
