"""Draws docs/images/speed.svg from the table of docs/performance.md, so that the two cannot disagree."""

from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
WORKLOADS = ("decode", "prefill", "batch", "long")
LEFT, UNIT, BAR, GAP = 230, 150, 19, 14


def read_ratios(page: str) -> dict[str, list[float]]:
    """For each model and format, Outrider's figures over the best peer's."""
    lines = page[page.index("| Model and weights") :].split("\n\n")[0].splitlines()[2:]
    groups: dict[str, list[list[float]]] = {}
    rows: list[list[float]] = []
    for line in lines:
        name, _, *cells = (cell.strip(" *") for cell in line.split("|")[1:-1])
        rows = groups.setdefault(name, []) if name else rows
        rows.append([float(cell) for cell in cells[: len(WORKLOADS)]])
    return {name: [ours / max(peers) for ours, *peers in zip(*rows, strict=True)] for name, rows in groups.items()}


def draw(ratios: dict[str, list[float]]) -> str:
    shapes = []
    top = 40
    for name, values in ratios.items():
        shapes.append(f'<text x="12" y="{top + 13}" font-weight="bold">{name}</text>')
        for workload, ratio in zip(WORKLOADS, values, strict=True):
            shapes.append(f'<text x="{LEFT - 8}" y="{top + 13}" text-anchor="end">{workload}</text>')
            shapes.append(f'<rect x="{LEFT}" y="{top + 2}" width="{ratio * UNIT:.0f}" height="14" fill="#2f6fb5"/>')
            shapes.append(f'<text x="{LEFT + ratio * UNIT + 6:.0f}" y="{top + 13}">{ratio:.2f}x</text>')
            top += BAR
        top += GAP
    shapes.append(f'<path d="M{LEFT + UNIT} 32V{top - GAP + 4}" stroke="#222" stroke-dasharray="3 3"/>')
    shapes.append(f'<text x="{LEFT + UNIT}" y="24" text-anchor="middle">The best other engine</text>')
    style = 'font-family="sans-serif" font-size="12"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{top}" {style}>'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "images/speed.svg").write_text(draw(read_ratios((DOCS / "performance.md").read_text())))
