"""The Vega-Lite specification of a panel of learning curves, which plots and reports share.

User-supplied text enters it only as data and as literal titles, never as an expression.
"""

from __future__ import annotations

from typing import Any

from ledger.errors import create_missing_extra_error
from ledger.plots.options import Band

type Spec = dict[str, Any]
"""A Vega-Lite specification, or a part of one."""

# Okabe and Ito's palette, which is distinguishable with any color vision, followed by colors of Paul Tol's.
COLORS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#882255"),
    *("#999933", "#332288", "#44aa99", "#aa4499", "#117733", "#cc6677", "#888888", "#663300"),
)

CHART_CONFIG: Spec = {
    "font": "Helvetica, Arial, sans-serif",
    "aria": False,
    "view": {"stroke": None},
    "axis": {"gridColor": "#ececec", "domainColor": "#666", "tickColor": "#666", "titleFontWeight": "normal"},
    "axisX": {"grid": False, "tickCount": 5, "labelFlush": False},
    "axisY": {"tickCount": 5},
    "legend": {
        "orient": "top",
        "title": None,
        "labelLimit": 0,
        "offset": 8,
        "symbolType": "stroke",
        "symbolOpacity": 1,
    },
    "title": {"fontSize": 11, "fontWeight": "normal"},
}

_BAND_OPERATIONS = {Band.RANGE: ("min", "max"), Band.QUARTILES: ("q1", "q3")}
_STEP_ENCODING: Spec = {
    "field": "step",
    "type": "quantitative",
    "title": "step",
    "scale": {"nice": False, "zero": False},
    "axis": {"labelExpr": "datum.value % 1 ? '' : format(datum.value, abs(datum.value) < 1e4 ? 'd' : '~s')"},
}


def import_vl_convert() -> Any:
    """Return the `vl_convert` module. Raise `BadInput` if the `plot` extra is not installed."""
    try:
        import vl_convert
    except ModuleNotFoundError:
        raise create_missing_extra_error("plotting", "plot") from None
    return vl_convert


def build_panel_spec(
    points_dataset: str,
    marks_dataset: str,
    colors_by_label: dict[str, str],
    *,
    title: str | None = None,
    band: Band = Band.RANGE,
    log_scale: bool = False,
    interactive: bool = False,
) -> Spec:
    """Return a panel with each curve's median and `band`, over the curriculum marks. `title` labels the y axis.

    The rows of `points_dataset` have `curve`, `seed`, `planned`, `step` and `value`. Those of `marks_dataset` have
    `number`, `first` and `last`. An `interactive` panel has tooltips, zooming and no legend, and it draws each seed if
    the parameter `show_seeds` is true.
    """
    color_scale = {"domain": list(colors_by_label), "range": list(colors_by_label.values())}
    color: Spec = {"field": "curve", "type": "nominal", "scale": color_scale}
    if interactive:
        color["legend"] = None
    y_scale = {"type": "log"} if log_scale else {"zero": False}

    def build_layer(mark: Spec, y_field: str, **encodings: Any) -> Spec:
        y = {"field": y_field, "type": "quantitative", "title": title, "axis": {"format": ".6~g"}, "scale": y_scale}
        return {
            "mark": {"clip": True, "invalid": "break-paths-filter-domains", **mark},
            "encoding": {"x": _STEP_ENCODING, "y": y, "color": color, **encodings},
        }

    low_operation, high_operation = _BAND_OPERATIONS[band]
    operations_by_field = {"median": "median", "low": low_operation, "high": high_operation, "n": "valid"}
    aggregates = [{"op": operation, "field": "value", "as": field} for field, operation in operations_by_field.items()]
    summary_transforms = [
        {"aggregate": aggregates, "groupby": ["curve", "planned", "step"]},
        {"calculate": "datum.n == datum.planned ? datum.median : null", "as": "complete_median"},
    ]
    # The solid line covers the dashed one wherever every planned seed has a value.
    summary_layers = [
        build_layer({"type": "area", "opacity": 0.18}, "low", y2={"field": "high"}),
        build_layer({"type": "line", "strokeWidth": 1.2, "strokeDash": [3, 3]}, "median"),
        build_layer({"type": "line", "strokeWidth": 1.6, "strokeJoin": "round"}, "complete_median"),
    ]
    layers: list[Spec] = [{"data": {"name": marks_dataset}, "layer": _build_mark_layers()}]
    if interactive:
        seed_mark = {"type": "line", "strokeWidth": 0.7, "opacity": 0.6}
        seed_layer = build_layer(seed_mark, "value", detail={"field": "seed"})
        layers.append(seed_layer | {"transform": [{"filter": "show_seeds"}]})

        statistic_fields = [{"field": field, "format": ".4~g"} for field in operations_by_field]
        tooltip = [{"field": "curve"}, {"field": "step", "format": ",d"}, *statistic_fields, {"field": "planned"}]
        opacity = {"condition": {"param": "hover", "empty": False, "value": 0.6}, "value": 0}
        hover_layer = build_layer({"type": "circle", "size": 160}, "median", tooltip=tooltip, opacity=opacity)
        summary_layers.append(hover_layer | {"params": _build_selection_params()})
    layers.append({"transform": summary_transforms, "layer": summary_layers})
    return {"data": {"name": points_dataset}, "layer": layers}


def _build_selection_params() -> list[Spec]:
    zoom_event = "wheel![event.ctrlKey || event.metaKey]"
    return [
        {"name": "hover", "select": {"type": "point", "on": "pointerover", "clear": "pointerout"}},
        {"name": "zoom", "select": {"type": "interval", "zoom": zoom_event}, "bind": "scales"},
    ]


def _build_mark_layers() -> list[Spec]:
    """Return the layers of the curriculum marks: a shaded range of steps, a rule at its start, and its number."""
    x = _STEP_ENCODING | {"field": "first"}
    return [
        {"mark": {"type": "rect", "color": "#eee", "clip": True}, "encoding": {"x": x, "x2": {"field": "last"}}},
        {"mark": {"type": "rule", "color": "#777", "strokeDash": [1, 2], "clip": True}, "encoding": {"x": x}},
        {
            "mark": {"type": "text", "align": "left", "baseline": "top", "dx": 2, "fontSize": 9, "clip": True},
            "encoding": {"x": x, "y": {"value": 0}, "text": {"field": "number"}},
        },
    ]
