"""Run the full comparison with the peers. Print its tables, and write its chart to docs/images/benchmarks.svg."""

import import_speed
import launch_speed
import logging_speed
import query_speed
import vl_convert
from harness import PROJECT_ROOT, TargetResult, target_results

CHART_PATH = PROJECT_ROOT / "docs" / "images" / "benchmarks.svg"


def render_chart(results: list[TargetResult]) -> str:
    """Return an SVG bar chart of each ratio in `results`, with a tick at its target."""
    rows = []
    for result in results:
        verdict = "meets target" if result.ratio >= result.target else "below target"
        rows.append(result._asdict() | {"verdict": verdict})
    ratio_encoding = {
        "field": "ratio",
        "type": "quantitative",
        "title": "Advantage over the best peer (tick: target)",
        "scale": {"type": "log", "domain": [0.5, 64], "nice": False},
        "axis": {"values": [0.5, 1, 2, 4, 8, 16, 32, 64], "format": "~r"},
    }
    color_encoding = {
        "field": "verdict",
        "scale": {"domain": ["meets target", "below target"], "range": ["#0072b2", "#d55e00"]},
        "legend": {"title": None, "orient": "top"},
    }
    bars = {"mark": "bar", "encoding": {"x": ratio_encoding, "x2": {"datum": 1}, "color": color_encoding}}
    ticks = {
        "mark": {"type": "tick", "color": "black", "opacity": 1},
        "encoding": {"x": ratio_encoding | {"field": "target"}},
    }
    chart = {
        "data": {"values": rows},
        "width": 420,
        "height": {"step": 18},
        "encoding": {"y": {"field": "workload", "sort": None, "title": None, "axis": {"labelLimit": 400}}},
        "layer": [bars, ticks],
    }
    return vl_convert.vegalite_to_svg(chart)


def main() -> None:
    for benchmark in (logging_speed, query_speed, launch_speed, import_speed):
        benchmark.main()
    CHART_PATH.write_text(render_chart(target_results))


if __name__ == "__main__":
    main()
