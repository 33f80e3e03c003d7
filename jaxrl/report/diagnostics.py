"""The figures of what `--diagnostics` measured of each network."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from jaxrl.analysis import plots
from jaxrl.report import curves
from jaxrl.report.entry import Entry, View
from jaxrl.report.figures import MOST_LINES, Drawing
from jaxrl.report.folders import entries_of
from jaxrl.report.scales import Leaders
from jaxrl.runs.store.folder import read_metrics

SECTION = "\ndiagnostics"  # No task's name has two lines.
_MEASURES = "weight_norm", "gradient_norm", "dormant_share", "feature_rank"


def draw(tasks: Leaders, view: View, colors: Mapping[str, str]) -> Iterator[Drawing]:
    """For each task on which runs were diagnosed, a panel for each measure of each network."""
    for task, own in tasks.items():
        measured = {source: _measured(entry, view) for source, entry in own.items()}
        shown = [*((source, x) for source, x in measured.items() if x)][:MOST_LINES]
        panels = {
            column.replace("_", " "): {k: curves.band(x[column]) for k, x in shown if column in x}
            for _, columns in shown
            for column in columns
        }
        if panels:
            x_label = view.x_label(own.values())
            figure = plots.curve_panels(panels, x_label=x_label, y_label="", colors=colors)
            caption = f"{task}: the IQM over seeds of each measure, and its 95% interval."
            yield Drawing(SECTION, task, caption, figure, is_wide=True)


def _measured(entry: Entry, view: View) -> dict[str, Entry]:
    """The entry's runs under each of their diagnostics, network by network."""
    logged = read_metrics(entry.folder) if entry.config.get("diagnostics") else {}
    networks = [x.removesuffix(_MEASURES[0]) for x in logged if x.endswith(_MEASURES[0])]
    columns = [
        one + measure for one in networks for measure in _MEASURES if one + measure in logged
    ]
    return {
        column: same
        for column in columns
        for same in entries_of(entry.folder, replace(view, metric=column), best=False)
        if same.runs.keys() == entry.runs.keys()
    }
