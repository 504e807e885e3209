"""The driver that `cargo xtask peers` starts, once it has built and installed the contenders."""

from __future__ import annotations

import json
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

from peers import models, report, scaling, sections

SECTIONS = {
    "step": sections.step,
    "bags": sections.bags,
    "insert": sections.insert,
    "memory": sections.memory,
    "scale": sections.scale,
    "prefetch": sections.prefetch,
    "stalls": scaling.stalls,
    "threads": scaling.threads,
    "ranks": scaling.ranks,
    "modules": models.modules,
    "models": models.models,
    "dlrm": models.dlrm,
}


def main(settings: dict[str, object]) -> None:
    """Runs what `settings`, the options of `cargo xtask peers` and its programs' paths, ask for."""
    options = Namespace(**settings)
    options.out = Path(options.out)
    options.out.mkdir(parents=True, exist_ok=True)
    shown = {name: settings[name] for name in ("rows", "batches", "data")}
    figures: list[report.Figure] = []
    with tempfile.TemporaryDirectory(dir=options.out) as scratch:
        options.scratch = Path(scratch)
        for section in options.sections:
            for figure in SECTIONS[section](options):
                title = report.heading(figure.title, figure.unit, figure.threads)
                value = report.number(figure.value)
                print(f"{title}: {figure.cell}, {figure.contender}: {value}", file=sys.stderr)
                figures.append(figure)
            report.write(options.out, shown, figures)
    if not figures:
        sys.exit("none of these contenders takes part in these sections")
    print(report.markdown(figures))
    print(f"The results are in {options.out}", file=sys.stderr)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
