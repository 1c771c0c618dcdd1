"""The report: one HTML page that runs no script and fetches nothing."""

import base64
import html
import io
from collections.abc import Iterator
from statistics import fmean

from matplotlib.figure import Figure

from mlcc.model import format_rate, printable
from mlcc_lab.report.pictures import (
    draw_distribution,
    draw_iterations,
    draw_repeats,
    draw_slowdowns,
    draw_timeline,
    save_figure,
)
from mlcc_lab.results import NOISY, Result, Run, Summary, summaries

HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 56rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { font-size: 1.15rem; margin-top: 2.2rem }
img { width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; display: block;
        overflow-x: auto; overflow-wrap: normal }
th, td { padding: .25rem .8rem; text-align: right; border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
.best { font-weight: 600 }
summary { cursor: pointer }
</style>"""

KINDS = {
    True: "<strong>Simulated</strong> at flow level, with no packets, queues or losses.",
    False: "<strong>Measured</strong> on real TCP, between network namespaces.",
    None: "The result does not say whether it was measured or simulated.",
}


def render_page(result: Result) -> str:
    return "\n".join(_parts(result)) + "\n"


def _parts(result: Result) -> Iterator[str]:
    title = f"MLCC: {_text(result.scenario)}"
    yield f"{HEAD}\n<title>{title}</title>\n<h1>{title}</h1>"
    yield f"<p>{KINDS[result.simulated]} Slowdown is a job's time per iteration over its time"
    yield "alone, so 1.00 is the best there is.</p>"
    yield from _table(result)
    if result.warm_up_s:
        yield f"<p>The first {result.warm_up_s:g} s of each run are not counted.</p>"
    is_repeated = (result.repeats or 0) > 1
    if is_repeated:
        yield f"<p>Figures are means of {result.repeats} repeats, with 95% intervals. A difference"
        yield "whose interval includes 0 may be chance."
        yield "Pictures over time show the median repeat.</p>"
    for summary in summaries(result):
        if (stolen := max(result.runs[i].cpu_stolen for i in summary.runs)) > NOISY:
            yield f"<p>Other guests took {stolen:.0%} of the CPU during"
            yield f"{_text(summary.algorithm)} or its jobs' runs alone, so distrust it.</p>"

    links = list({line.link: None for run in result.runs for line in run.timelines})
    for link in links:
        picture = _picture(draw_timeline(result, link), f"Each job's share of {link} over time")
        if link == links[0]:
            yield f"<h2>Who used each shared link when</h2>\n{picture}"
        else:
            yield f"<details><summary>{_text(link)}</summary>{picture}</details>"
    for heading, draw in [
        *[("Mean slowdown in each repeat", draw_repeats)] * is_repeated,
        ("Slowdown of each job", draw_slowdowns),
        ("Iteration times over the run", draw_iterations),
        ("Distribution of iteration times", draw_distribution),
    ]:
        yield f"<h2>{heading}</h2>\n{_picture(draw(result), heading)}"
    yield f"<h2>Behind the figures</h2>\n<p>Machine: {_text(result.machine)}<br>"
    yield f"Command: <code>{_text(result.command)}</code></p>\n</html>"


def _table(result: Result) -> Iterator[str]:
    entries = summaries(result)
    rows = [_cells(own, entries[0], [result.runs[i] for i in own.runs]) for own in entries]
    columns = list({column: None for row in reversed(rows) for column in row})
    best = min(own.mean_slowdown.mean for own in entries)
    yield "<table>\n<tr>" + "".join(f"<th>{_text(column)}</th>" for column in columns) + "</tr>"
    for own, row in zip(entries, rows, strict=True):
        cells = "".join(f"<td>{_text(row.get(column, ''))}</td>" for column in columns)
        yield (
            f'<tr class="best">{cells}</tr>'
            if own.mean_slowdown.mean == best
            else f"<tr>{cells}</tr>"
        )
    yield "</table>"


def _cells(summary: Summary, first: Summary, runs: list[Run]) -> dict[str, str]:
    cells = {"Algorithm": summary.algorithm, "Mean slowdown": summary.mean_slowdown.text()}
    if summary.difference:
        cells[f"vs {first.algorithm}"] = summary.difference.text(signed=True)
    cells |= {"Worst job": summary.worst_slowdown.text(), "p99": summary.p99_slowdown.text()}
    jobs = [job for run in runs for job in run.jobs]
    if rtts := [job.rtt_s for job in jobs if job.rtt_s is not None]:
        cells["Retransmissions"] = f"{sum(job.retransmissions or 0 for job in jobs) // len(runs):,}"
        cells["Mean RTT"] = f"{fmean(rtts) * 1000:.2f} ms"
    if rates := [cross.bytes_per_s for run in runs for cross in run.cross or ()]:
        cells["Cross traffic"] = format_rate(sum(rates) / len(runs))
    return cells


def _picture(figure: Figure, description: str) -> str:
    save_figure(figure, svg := io.BytesIO(), "svg")
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return f'<img alt="{_text(description)}" src="{source}">'


def _text(text: str) -> str:
    return html.escape(printable(text))
