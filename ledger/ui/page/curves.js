// Learning curves. The chart specification is the one that `ledger plot` uses, filled with the selected curves' rows.
const INITIAL_CURVE_COUNT = 8;
const CHARTS_PER_PAGE = 6;
const VEGA_LOG_LEVEL_ERROR = 1;

/** Return the curve's series of the metric at `metricIndex`, or null if it has none. See `PackedSeries` in Python. */
function getSeries(curve, metricIndex) {
  if (!curve.series[metricIndex]) return null;
  const [stepsIndex, valueOffset, seedCount, isAveraged] = curve.series[metricIndex];
  return { stepsIndex, valueOffset, seedCount, isAveraged };
}

function decodeSteps(deltas) {
  const steps = [];
  for (const delta of deltas) steps.push((steps.at(-1) ?? 0) + delta);
  return steps;
}

/** Return a chart row for each seed and step of `curve`, or only those of the run `onlyRunId` if that is given. */
function buildChartRows(curve, metricIndex, onlyRunId) {
  const series = getSeries(curve, metricIndex);
  if (!series) return [];
  const steps = decodeSteps(report.step_deltas[series.stepsIndex]);
  const planned = onlyRunId ? 1 : curve.run_ids.length;
  const rows = [];
  for (const [seed, runId] of curve.run_ids.entries()) {
    if (onlyRunId && runId !== onlyRunId) continue;
    const seedOffset = series.valueOffset + seed * steps.length;
    for (const [stepIndex, step] of steps.entries()) {
      const value = metricValues[seedOffset + stepIndex];
      rows.push({ curve: curve.label, seed, planned, step, value: Number.isFinite(value) ? value : null });
    }
  }
  return rows;
}

/** Fits each chart to its container, and releases its Vega view once the container has left the document. */
const chartResizeObserver = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    if (!target.isConnected) {
      chartResizeObserver.unobserve(target);
      target.view.finalize();
    } else if (contentRect.width) {
      target.view.width(contentRect.width).runAsync();
    }
  }
});

function buildChartSpec(rows, marks, colors, { isLogScale, showSeeds }) {
  const scale = { domain: [...colors.keys()], range: [...colors.values()] };
  const setColorScale = (_key, node) => (node?.field === "curve" && node.scale ? { ...node, scale } : node);
  const template = isLogScale ? report.chart.log : report.chart.linear;
  const markRows = marks.map((mark, index) => ({ number: index + 1, first: mark.first_step, last: mark.last_step }));
  return {
    ...JSON.parse(JSON.stringify(template), setColorScale),
    width: 300,
    height: 200,
    autosize: { type: "fit", contains: "padding" },
    params: [{ name: "show_seeds", value: Boolean(showSeeds) }],
    datasets: { points: rows, marks: markRows },
    config: report.chart.config,
  };
}

/** Return how many seeds have the metric: one count if all of `curves` agree, and otherwise one for each. */
function formatSeedCounts(curves, metricIndex) {
  const counts = curves.map((curve) => {
    const seedCount = getSeries(curve, metricIndex)?.seedCount ?? 0;
    const plannedCount = curve.run_ids.length;
    return seedCount < plannedCount ? `${seedCount} of ${plannedCount}` : `${seedCount}`;
  });
  if (deduplicate(counts).length === 1) return counts[0];
  return joinTruncated(curves.map(({ label }, index) => `${counts[index]} (${label})`), 16);
}

function renderChart(figure, metricIndex, curves, colors, marks, options) {
  const rows = curves.flatMap((curve) => buildChartRows(curve, metricIndex, options.runId));
  const isLogScale = options.logScale && rows.every(({ value }) => value === null || value > 0);
  const spec = buildChartSpec(rows, marks, colors, { isLogScale, showSeeds: options.showSeeds });
  const container = h("div.chart");
  // `ast` makes Vega interpret expressions, since the page's Content Security Policy forbids compiling them.
  const embedOptions = { actions: false, renderer: "svg", ast: true, logLevel: VEGA_LOG_LEVEL_ERROR };
  vegaEmbed(container, spec, embedOptions).then(({ view }) => {
    container.view = view;
    chartResizeObserver.observe(container);
  });

  const notes = [];
  if (figure.stage !== null && !options.runId) notes.push(`n = ${formatSeedCounts(curves, metricIndex)}`);
  if (curves.some((curve) => getSeries(curve, metricIndex)?.isAveraged)) {
    notes.push(`averaged to ${figure.max_points} points at most`);
  }
  if (options.logScale && !isLogScale) notes.push("linear scale: not all values are above 0");
  const caption = h("figcaption", h("b", figure.metrics[metricIndex]), h("span.muted", notes.join("; ")));
  return h("figure", caption, container);
}

function formatCaption(name, fields) {
  return report.chart.captions[name].replace(/\{(\w+)\}/g, (_placeholder, field) => fields[field]);
}

function formatMarkNote(figure, mark, markNumber, visibleIndexes) {
  const markedIndexes = visibleIndexes.filter((index) => mark.curve_indexes.includes(index));
  const markedLabels = markedIndexes.map((index) => figure.curves[index].label);
  const isPartial = markedIndexes.length < visibleIndexes.length;
  const only = isPartial ? formatCaption("only", { curves: joinTruncated(markedLabels, 4) }) : "";
  return formatCaption("mark", { number: markNumber, steps: mark.step_range, text: mark.text, only });
}

function renderCurveNotes(figure, curves, marks, hasTooManyMarks, options) {
  const notes = [];
  const seedNotes = options.runId ? [] : curves.flatMap((curve) => curve.seed_notes);
  if (seedNotes.length) notes.push(h("b", `${joinTruncated(seedNotes, 12)}.`));

  const visibleIndexes = curves.map((curve) => figure.curves.indexOf(curve));
  notes.push(...marks.map((mark, index) => formatMarkNote(figure, mark, index + 1, visibleIndexes)));
  const unmarkedNames = [...figure.unmarked_metrics];
  if (hasTooManyMarks) unmarkedNames.push(formatCaption("all_marks"));
  if (unmarkedNames.length) notes.push(formatCaption("unmarked", { names: joinTruncated(unmarkedNames, 4) }));

  const isPooled = !options.runId && curves.some((curve) => curve.run_ids.length > 1);
  const pooledNote = isPooled ? `${formatCaption("pooled", { band: "range" })} ` : "";
  notes.push(`${pooledNote}Drag to pan, Ctrl and scroll to zoom, double-click to reset.`);
  if (figure.omitted_metrics.length) {
    notes.push(`Not in this report, unless it is built with --metric: ${joinTruncated(figure.omitted_metrics, 40)}.`);
  }
  return renderList("ul.notes", notes);
}

/** Return a chart for each metric that `curves` have and that matches `options.filter`, followed by their notes. */
function renderCharts(figure, curves, colors, options) {
  const visibleIndexes = new Set(curves.map((curve) => figure.curves.indexOf(curve)));
  const relevantMarks = figure.marks.filter((mark) => mark.curve_indexes.some((index) => visibleIndexes.has(index)));
  const hasTooManyMarks = relevantMarks.length > report.chart.max_marks;
  const marks = hasTooManyMarks ? [] : relevantMarks;
  const metricIndexes = [...figure.metrics.keys()]
    .filter((index) => figure.metrics[index].toLowerCase().includes(options.filter ?? ""))
    .filter((index) => curves.some((curve) => curve.series[index]));

  const grid = h("div.charts");
  const renderMetric = (metricIndex) => renderChart(figure, metricIndex, curves, colors, marks, options);
  const showMoreButton = paginateItems(grid, metricIndexes, renderMetric, CHARTS_PER_PAGE);
  return [
    metricIndexes.length ? grid : renderMutedText("No curve matches."),
    showMoreButton,
    renderCurveNotes(figure, curves, marks, hasTooManyMarks, options),
  ];
}

/** Return a drop-down list that passes the selected index to `onChange`, or null if there is only one option. */
function renderSelect(name, labels, onChange) {
  if (labels.length <= 1) return null;
  const onchange = (event) => onChange(event.target.selectedIndex);
  return h("label", `${name} `, h("select", { onchange }, labels.map((label) => h("option", label))));
}

function renderCheckbox(text, onChange) {
  const onchange = (event) => onChange(event.target.checked);
  return h("label", h("input", { type: "checkbox", onchange }), text);
}

/** Return a checkbox that adds `label` to `colors` or removes it. It stays unchecked while every color is in use. */
function renderCurveChip(label, colors, onChange) {
  const swatch = h("i");
  const checkbox = h("input", { type: "checkbox", onchange: toggleCurve });
  function updateChip() {
    checkbox.checked = colors.has(label);
    swatch.style.background = colors.get(label) ?? "";
  }
  function toggleCurve() {
    const usedColors = new Set(colors.values());
    const unusedColor = report.chart.colors.find((color) => !usedColors.has(color));
    if (colors.has(label)) colors.delete(label);
    else if (unusedColor) colors.set(label, unusedColor);
    updateChip();
    onChange();
  }
  updateChip();
  return h("label.chip", checkbox, swatch, label);
}

function renderFigure(figure, stageSelect) {
  // A planned condition is listed even if it has no curve yet.
  const listedCurves = figure.curves.filter((curve) => figure.stage !== null || curve.series.some(Boolean));
  const labels = deduplicate(listedCurves.map((curve) => curve.label));
  const tasks = deduplicate(listedCurves.map((curve) => curve.task));
  // A curve is visible exactly when its label has a color.
  const initialLabels = labels.slice(0, INITIAL_CURVE_COUNT);
  const colors = new Map(initialLabels.map((label, index) => [label, report.chart.colors[index]]));
  const options = { task: tasks[0] };
  const body = h("div");
  function updateCharts(changedOptions) {
    Object.assign(options, changedOptions);
    const curves = figure.curves.filter((curve) => curve.task === options.task && colors.has(curve.label));
    body.replaceChildren(...renderCharts(figure, curves, colors, options));
  }
  updateCharts();

  const controls = [
    h("div.chips", labels.map((label) => renderCurveChip(label, colors, updateCharts))),
    stageSelect,
    renderSelect("Task", tasks, (index) => updateCharts({ task: tasks[index] })),
    figure.stage !== null && renderCheckbox("each seed", (showSeeds) => updateCharts({ showSeeds })),
    renderCheckbox("log scale", (logScale) => updateCharts({ logScale })),
    renderSearchBox("Filter metrics", (filter) => updateCharts({ filter })),
  ];
  return [h("div.controls", controls), body];
}

function renderCurvesSection(study) {
  const figures = study.figure_indexes.map((index) => report.figures[index]);
  if (!figures.length) return h("div.card", renderMutedText("No counted run has logged a number more than once."));
  const container = h("div");
  const stageSelect = renderSelect("Stage", figures.map((figure) => figure.stage), showFigure);
  function showFigure(index) {
    container.replaceChildren(...renderFigure(figures[index], stageSelect));
  }
  showFigure(0);
  return h("div.card", container);
}

/** Return the collapsed charts of one run, or null if it has no curve. */
function renderRunCurves(runId) {
  for (const figure of report.figures) {
    const curve = figure.curves.find((candidate) => candidate.run_ids.includes(runId) && candidate.series.some(Boolean));
    if (!curve) continue;
    const colors = new Map([[curve.label, report.chart.colors[0]]]);
    return renderCollapsible("Curves", () => renderCharts(figure, [curve], colors, { runId }));
  }
  return null;
}
