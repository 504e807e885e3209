"""The figures of a run, as JSON, Markdown tables and a chart."""

from __future__ import annotations

import json
import os
import platform
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean

RATE = "million keys/s"
PREFETCHED = "heter-ps with prefetch"
TWO_RANKS, TWO_THREADS = "2 ranks", "2 threads"
#: The contenders of the chart, and the colour of each.
COLOURS = {
    "Floor": "#c9ced6",
    "heter-ps": "#d9480f",
    "FBGEMM": "#1c6fb8",
    "PyTorch": "#2b8a6e",
    "TFRA": "#7a5bb5",
}
#: The ratios that follow a table of speeds, where both contenders ran.
RATIOS = [
    ("heter-ps", "Floor"),
    ("heter-ps", "FBGEMM"),
    ("heter-ps", "PyTorch"),
    ("heter-ps", "TFRA"),
    ("heter_ps.Table", "heter-ps"),
    ("heter_ps.torch", "PyTorch"),
    ("heter_ps.torch", "TorchRec"),
    (PREFETCHED, "heter-ps"),
    (TWO_RANKS, TWO_THREADS),
]

#: What each contender is, for the end of the report.
SETUPS = {
    "heter-ps": "raw ids, row-wise Adagrad; whole models with Adagrad, parsing as they train",
    "Floor": "row numbers, no dedup and no check, racing row-wise Adagrad",
    "FBGEMM": "row numbers as int32, no bounds check, exact row-wise Adagrad",
    "PyTorch": "row numbers, sparse gradients, Adagrad; whole models on data parsed beforehand",
    "TorchRec": "row numbers, FBGEMM's fused exact row-wise Adagrad, as its rival in DLRM has",
    "TFRA": "raw ids, Adagrad on two cuckoo tables in one graph",
    "heter_ps.Table": "as heter-ps, from NumPy",
    "heter_ps.torch": "raw ids, Adagrad, through autograd",
}

#: Values by contender, then by cell.
Grid = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Figure:
    """One measurement."""

    title: str
    unit: str
    threads: int
    cell: str
    contender: str
    value: float


def grids(figures: Iterable[Figure]) -> dict[tuple[str, str, int], Grid]:
    found: dict[tuple[str, str, int], Grid] = {}
    for figure in figures:
        grid = found.setdefault((figure.title, figure.unit, figure.threads), {})
        grid.setdefault(figure.contender, {})[figure.cell] = figure.value
    return found


def heading(title: str, unit: str, threads: int) -> str:
    return ", ".join(filter(None, [title, f"{threads} thread{'s' * (threads > 1)}", unit]))


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def markdown(figures: list[Figure]) -> str:
    lines = []
    for (title, unit, threads), grid in grids(figures).items():
        cells = list(dict.fromkeys(cell for values in grid.values() for cell in values))
        rows = [["", *cells], ["---"] + ["---:"] * len(cells)]
        for name, values in grid.items():
            rows.append([name, *(number(values[c]) if c in values else "" for c in cells)])
        for ours, theirs in RATIOS if unit.endswith("/s") else []:
            if ours in grid and theirs in grid:
                ratios = [grid[ours][cell] / grid[theirs][cell] for cell in cells]
                name = f"{ours} ÷ {theirs} (geometric mean {geometric_mean(ratios):.2f})"
                rows.append([name, *(f"{ratio:.2f}" for ratio in ratios)])
        table = (f"| {' | '.join(row)} |" for row in rows)
        lines += [f"### {heading(title, unit, threads)}", "", *table, ""]
    ran = {figure.contender for figure in figures}
    return "\n".join(
        [*lines, *(f"- {name}: {SETUPS[name]}." for name in SETUPS if name in ran), ""]
    )


def chart(title: str, grid: Grid) -> str:
    """Horizontal bars, grouped by cell."""
    names = [name for name in COLOURS if name in grid]
    left, span, line = 170, 480, 18
    top = max(value for name in names for value in grid[name].values())
    shapes = [f'<text x="16" y="26" font-size="15" font-weight="bold">{title}</text>']
    y = 44
    for cell in grid[names[0]]:
        shapes.append(f'<text x="16" y="{y + 12}" font-weight="bold">{cell}</text>')
        for name in names:
            value = grid[name][cell]
            width = round(span * value / top)
            shapes += [
                f'<text x="{left - 8}" y="{y + 12}" text-anchor="end">{name}</text>',
                f'<rect x="{left}" y="{y}" width="{width}" height="15" fill="{COLOURS[name]}"/>',
                f'<text x="{left + width + 6}" y="{y + 12}">{number(value)}</text>',
            ]
            y += line
        y += 12
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{y}" role="img"'
            ' font-family="sans-serif" font-size="12" fill="#212529">',
            f"<title>{title}</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def machine() -> dict[str, object]:
    models = (line for line in Path("/proc/cpuinfo").read_text().splitlines() if "name" in line)
    huge_pages = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    return {
        "cpu": next(models, "").partition(": ")[2] or platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "huge_pages": huge_pages.read_text().strip() if huge_pages.exists() else None,
        "load_average": os.getloadavg()[0],
    }


def write(folder: Path, settings: dict[str, object], figures: list[Figure]) -> None:
    """Writes `peers.json`, `peers.md` and, if steps were timed, `peers.svg`."""
    run = {"machine": machine(), "settings": settings, "figures": list(map(asdict, figures))}
    (folder / "peers.json").write_text(json.dumps(run, indent=1) + "\n")
    (folder / "peers.md").write_text(markdown(figures))
    (folder / "peers.svg").unlink(missing_ok=True)
    steps = grids(f for f in figures if f.title == "Step" and f.contender in COLOURS)
    if steps:
        most_threads = max(steps)
        (folder / "peers.svg").write_text(chart(heading(*most_threads), steps[most_threads]))
