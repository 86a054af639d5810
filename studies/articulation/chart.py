"""Chart the first failed stage of each row's episodes: ledger table NAME --format json | python chart.py OUTPUT.svg"""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from ledger.plots.chart import CHART_CONFIG, import_vl_convert

OUTCOME_COLOURS = {
    "no failure": "#009e73",
    "Complete": "#f0e442",
    "Actuate": "#e69f00",
    "Sustain": "#d55e00",
    "Establish": "#882255",
    "Reach": "#332288",
    "not reported": "#dddddd",
}


def build_bar_segments(row: dict[str, Any]) -> list[dict[str, Any]]:
    """Return each outcome's fraction of the planned episodes of `row`, including seeds that did not run."""
    [planned_count] = {tally["planned"] for tally in row["tallies"] if tally["kind"] == "episodes"}
    counts: Counter[str] = Counter()
    for tally in row["tallies"]:
        if tally["kind"] == "episodes_failed_at":
            counts[tally["name"].capitalize()] = tally["count"]
        elif tally["kind"] == "episodes" and tally["name"] == "succeeded":
            counts["no failure"] += tally["count"]
    counts["not reported"] = planned_count - counts.total()
    condition_label = "no residual" if row["condition"] is None else row["condition_label"]
    labels = {"table": row["table"].replace("_", " "), "row": f"{condition_label}, {row['task_label']}"}
    return [
        labels | {"stage": outcome, "order": index, "fraction": counts[outcome] / planned_count}
        for index, outcome in enumerate(OUTCOME_COLOURS)
    ]


def build_chart(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Return a Vega-Lite spec with a stacked bar for each of `rows` that is in a main table."""
    segments = []
    for row in rows:
        if row["table_kind"] == "main":
            segments += build_bar_segments(row)
    table_names = list(dict.fromkeys(segment["table"] for segment in segments))
    deviations = [disclosure for disclosure in rows[0]["disclosures"] if disclosure.startswith("deviation")]
    colour_scale = {"domain": list(OUTCOME_COLOURS), "range": list(OUTCOME_COLOURS.values())}
    header = {"labelAngle": 0, "labelAlign": "left", "labelFontWeight": "bold"}
    return {
        "title": {"text": "The stage at which each episode first failed", "subtitle": deviations, "anchor": "start"},
        "data": {"values": segments},
        "mark": "bar",
        "width": 360,
        "height": {"step": 17},
        "spacing": 8,
        "encoding": {
            "row": {"field": "table", "sort": table_names, "title": None, "header": header},
            "y": {"field": "row", "sort": None, "title": None},
            "x": {"field": "fraction", "type": "quantitative", "title": "planned episodes", "axis": {"format": "%"}},
            "color": {"field": "stage", "title": None, "scale": colour_scale},
            "order": {"field": "order"},
        },
        "resolve": {"scale": {"y": "independent"}},
        "config": CHART_CONFIG | {"legend": {"orient": "bottom"}, "title": {"fontSize": 13, "subtitleFontSize": 9}},
    }


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(import_vl_convert().vegalite_to_svg(build_chart(json.load(sys.stdin))))
