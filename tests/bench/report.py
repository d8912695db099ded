"""Draws the tables and the chart from a results file: python3 -m bench.report RESULTS.json [FOLDER]"""

from __future__ import annotations

import sys
from pathlib import Path
from xml.sax.saxutils import escape

from bench.results import METRICS, Results, Series, number
from bench.targets import TARGETS

PANELS = [
    ("drain-debezium", "rate", "Backlog drain beside Debezium", "higher"),
    ("drain", "rate", "Backlog drain beside the textbook relay", "higher"),
    ("latency-1k", "p99_ms", "Commit to consumer at 1,000 events/s", "lower"),
    ("latency-5k", "p99_ms", "Commit to consumer at 5,000 events/s", "lower"),
    ("drain-debezium", "cpu_usec", "Processor time while draining", "lower"),
    ("drain-debezium", "rss_mb", "Memory while draining", "lower"),
]
PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT, TITLE_HEIGHT = 480, 190, 215, 22, 54


def table(heading: list[str], rows: list[list[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join("| " + " | ".join(line) + " |\n" for line in lines)


def cell(series: Series, metric: str) -> str:
    median, values = series.median(metric), series.values(metric)
    if median is None:
        return ""
    return number(median) + (f" ({number(min(values))}–{number(max(values))})" if len(values) > 1 else "")


def scenario_section(results: Results, scenario: str) -> str:
    group = results.of(scenario)
    columns = {"case": [series.case for series in group], "contender": [series.contender for series in group]}
    columns |= {title: [cell(series, metric) for series in group] for metric, title in METRICS.items()}
    columns["runs"] = [str(len(series.samples)) for series in group]
    workloads = [series.workload for series in group]
    caption = ""
    if len(set(workloads)) == 1:
        caption = workloads[0] + ". "
    else:
        columns["workload"] = workloads
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    commits = ", ".join(sorted({series.commit for series in group}))
    return (f"### {scenario}\n\n{caption}`make bench ONLY={scenario}`, at {commits}.\n\n"
            + table(list(columns), [list(row) for row in zip(*columns.values())]))


def targets_section(results: Results, scenarios: list[str] | None = None) -> str:
    rows = [target.row(results) for target in TARGETS if scenarios is None or target.scenario in scenarios]
    heading = ["scenario", "contender", "measure", "target", "result", "verdict"]
    return "### Targets\n\n" + table(heading, rows) if rows else ""


def markdown(results: Results) -> str:
    machine = "".join(f"- {name}: {value}\n" for name, value in results.machine.items())
    sections = [scenario_section(results, scenario) for scenario in results.scenarios()]
    return "\n".join([machine, "Each figure is a median, with the lowest and highest run in brackets.\n",
                      targets_section(results), *sections])


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def panel(group: list[Series], metric: str, title: str, better: str) -> list[str]:
    """A bar to each median, and a line across the spread of the runs."""
    scale = BAR_WIDTH / max(max(series.values(metric)) for series in group)
    shapes = [text(12, 22, title, 'font-size="14" font-weight="bold"'),
              text(12, 40, f"{METRICS[metric]}; {better} is better", 'fill="#59636e"')]
    for row, series in enumerate(group):
        y, values, median = TITLE_HEIGHT + row * ROW_HEIGHT, series.values(metric), series.median(metric) or 0
        low, high = (LABEL_WIDTH + value * scale for value in (min(values), max(values)))
        colour = "#2f81f7" if series.contender.startswith("outboxd") else "#afb8c1"
        shapes += [
            text(LABEL_WIDTH - 8, y + 12, series.contender, 'text-anchor="end"'),
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{max(median * scale, 1):.1f}" height="16"'
            f' fill="{colour}"/>',
            f'<path d="M{low:.1f} {y + 8}H{high:.1f}" stroke="#1f2328"/>',
            text(high + 6, y + 12, number(median)),
        ]
    return shapes


def chart(results: Results) -> str:
    drawn = [(group, metric, title, better) for scenario, metric, title, better in PANELS
             if (group := [series for series in results.of(scenario) if series.values(metric)])]
    shapes, top = [], 0
    for first in range(0, len(drawn), 2):
        pair = drawn[first:first + 2]
        for column, arguments in enumerate(pair):
            shapes += [f'<g transform="translate({column * PANEL_WIDTH} {top})">', *panel(*arguments), "</g>"]
        top += TITLE_HEIGHT + ROW_HEIGHT * max(len(group) for group, *_ in pair) + 12
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * PANEL_WIDTH}" height="{top}"'
        ' font-family="sans-serif" font-size="12" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="#fff"/>', *shapes, "</svg>\n"])


def write(results: Results, folder: Path) -> None:
    (folder / "results.md").write_text(markdown(results), encoding="utf-8")
    (folder / "results.svg").write_text(chart(results), encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or not Path(sys.argv[1]).is_file():
        sys.exit(__doc__)
    write(Results(Path(sys.argv[1])), Path(sys.argv[2]) if sys.argv[2:] else Path(sys.argv[1]).parent)
