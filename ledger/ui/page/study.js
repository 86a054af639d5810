// The sections of a study's page. A link's URL fragment contains only indexes and run ids, never user-supplied text.
const MAX_CHECKS_PER_CARD = 12;
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const GRID_LEGEND = "Every planned cell, by seed: ✓ completed, ✗ failed, … running or stopped, ○ not run, × attempts.";

function renderTableCellContent(table, row, columnIndex) {
  const text = row.cells[columnIndex];
  if (!table.is_query && table.header[columnIndex] === "verdict") return renderBadge(text);
  return row.is_best[columnIndex] ? h("b", text) : text;
}

/** Return the card of `table`. Each cell links to `linkPrefix` and its indexes, unless `linkPrefix` is null. */
function renderTableCard(table, linkPrefix) {
  function renderCells([rowIndex, row]) {
    return row.cells.map((_text, columnIndex) => {
      const content = renderTableCellContent(table, row, columnIndex);
      if (linkPrefix === null) return content;
      return h("td.cell", h("a", { href: `${linkPrefix}-${rowIndex}-${columnIndex}` }, content));
    });
  }
  const notes = table.notes.map((note) => h(note.is_disclosure ? "li.disclosed" : "li", note.text));
  const body = renderTable(table.header, [...table.rows.entries()], renderCells, 40);
  return h("div.card.paper", h("h3", table.name), body, h("ul.notes", notes));
}

function renderTablesSection(study, studyIndex) {
  if (study.table_errors.length) return renderList("ul.caveats", study.table_errors);
  if (!study.tables.length) return renderMutedText("The study declares no table.");
  return study.tables.map((table, tableIndex) => {
    const linkPrefix = study.is_imported ? null : `#table-${studyIndex}-${tableIndex}`;
    return renderTableCard(table, linkPrefix);
  });
}

/** Return a row with the range of measured values and the failure count of `checks`, the results of `expression`. */
function renderCheckSummaryRow(expression, checks) {
  const values = checks.map((check) => check.value).filter((value) => typeof value === "number");
  values.sort((left, right) => left - right);
  const bounds = [values[0], values.at(-1)].map((value) => formatNumber(value && Number(value.toPrecision(3))));
  const failureCount = checks.filter((check) => !check.passed).length;
  let status = "missing";
  if (failureCount) status = "failed";
  else if (checks.length) status = "completed";
  const { className, symbol } = getStatusStyle(status);
  return h(
    "tr",
    h(`td.${className}`, symbol),
    h("td", h("code", expression)),
    h("td", deduplicate(bounds).join(" to "), failureCount > 0 && h("div.failure", `${failureCount} failed`)),
  );
}

function renderStepCard(study, step, href) {
  const cells = step.cell_indexes.map((index) => study.cells[index]);
  const checks = cells.flatMap((cell) => report.runs[cell.run_id]?.checks ?? []);
  const expressions = deduplicate(checks.length ? checks.map((check) => check.expression) : step.checks);
  const rows = expressions.slice(0, MAX_CHECKS_PER_CARD).map((expression) => {
    return renderCheckSummaryRow(expression, checks.filter((check) => check.expression === expression));
  });
  const omittedCount = expressions.length - rows.length;
  const kind = cells[0].is_gate ? "gate" : "stage";
  return h(
    `a.card.step.${kind}`,
    { href },
    h("header", h("span.muted", kind), h("b", step.name), renderStatusCounts(cells)),
    h("table", rows),
    omittedCount > 0 && renderMutedText(`and ${omittedCount} more checks`),
  );
}

/**
 * Return the transitive reduction of the dependencies among `steps`, which are in topological order, as index pairs.
 * An edge that other edges imply would only cross cards.
 */
function findDirectEdges(steps) {
  const ancestors = [];
  const edges = [];
  for (const [stepIndex, { needs }] of steps.entries()) {
    const indirectNeeds = new Set(needs.flatMap((index) => [...ancestors[index]]));
    ancestors.push(new Set([...needs, ...indirectNeeds]));
    for (const index of needs) {
      if (!indirectNeeds.has(index)) edges.push([index, stepIndex]);
    }
  }
  return edges;
}

/** Return the SVG path data of an arrow from the right edge of `sourceCard` to the left edge of `targetCard`. */
function buildArrowPath(sourceCard, targetCard) {
  const startX = sourceCard.offsetLeft + sourceCard.offsetWidth;
  const startY = sourceCard.offsetTop + 22;
  const endX = targetCard.offsetLeft - 1;
  const endY = targetCard.offsetTop + 22;
  const bend = `C${endX - 12},${startY} ${endX - 30},${endY} ${endX - 8},${endY}`;
  const arrowhead = "m-6,-4 l6,4 l-6,4";
  return `M${startX},${startY} H${endX - 34} ${bend} H${endX} ${arrowhead}`;
}

function renderGraphSection(study, studyIndex) {
  const depths = [];
  const columns = [];
  const cards = [];
  for (const [stepIndex, step] of study.steps.entries()) {
    const depth = Math.max(-1, ...step.needs.map((index) => depths[index])) + 1;
    const card = renderStepCard(study, step, `#step-${studyIndex}-${stepIndex}`);
    // An arrow that skips a column may pass behind another card, so the dependencies are also listed as text.
    if (step.needs.some((index) => depths[index] < depth - 1)) {
      card.append(h("div.notes", `needs ${step.needs.map((index) => study.steps[index].name).join(", ")}`));
    }
    columns[depth] ??= h("div");
    columns[depth].append(card);
    depths.push(depth);
    cards.push(card);
  }

  const svg = document.createElementNS(SVG_NAMESPACE, "svg");
  const arrows = document.createElementNS(SVG_NAMESPACE, "path");
  svg.append(arrows);
  const graph = h("div.graph", svg, columns);
  const edges = findDirectEdges(study.steps);
  function drawArrows() {
    const paths = edges.map(([sourceIndex, targetIndex]) => buildArrowPath(cards[sourceIndex], cards[targetIndex]));
    arrows.setAttribute("d", paths.join(" "));
  }
  new ResizeObserver(drawArrows).observe(graph);
  return h("div.scroll", graph);
}

/** Return a row for each condition and task, with its cells' indexes by step. The rows of a condition are adjacent. */
function buildGridRows(study) {
  const rowsByKey = new Map();
  for (const [stepIndex, step] of study.steps.entries()) {
    for (const cellIndex of step.cell_indexes) {
      const { condition, task } = study.cells[cellIndex];
      const key = JSON.stringify([condition, task]);
      if (!rowsByKey.has(key)) {
        const name = [condition, task].filter(Boolean).join(" · ") || "all";
        rowsByKey.set(key, { condition, name, cellIndexesByStep: study.steps.map(() => []) });
      }
      rowsByKey.get(key).cellIndexesByStep[stepIndex].push(cellIndex);
    }
  }
  const rows = [...rowsByKey.values()];
  const conditions = deduplicate(rows.map((row) => row.condition));
  return rows.sort((left, right) => conditions.indexOf(left.condition) - conditions.indexOf(right.condition));
}

function renderGridSection(study, studyIndex) {
  function renderCellLink(cellIndex) {
    const { label, status, seed, attempts, run_id: runId } = study.cells[cellIndex];
    const { className, symbol } = getStatusStyle(status);
    const title = `${label}: ${status}, ${formatCount(attempts, "attempt")}`;
    const href = report.runs[runId]?.status === status ? `#run-${runId}` : `#cell-${studyIndex}-${cellIndex}`;
    const text = `${symbol} ${seed ?? ""}`.trim();
    return h(`a.badge.${className}`, { href, title, ariaLabel: title }, text, attempts > 1 && h("sup", `×${attempts}`));
  }
  function renderCells({ name, cellIndexesByStep }) {
    return [name, ...cellIndexesByStep.map((cellIndexes) => h("td.squares", cellIndexes.map(renderCellLink)))];
  }
  const header = ["", ...study.steps.map((step) => step.name)];
  return h("div.card", renderTable(header, buildGridRows(study), renderCells, 30), renderList("ul.notes", [GRID_LEGEND]));
}

function renderRunsSection(study) {
  const effectiveRunIds = study.cells && new Set(study.cells.map((cell) => cell.run_id));
  const container = h("div");
  function renderCells(runId) {
    const run = report.runs[runId];
    const isUncounted = effectiveRunIds && !effectiveRunIds.has(runId);
    return [
      renderRunLink(runId),
      [run.name, isUncounted && h("span.muted", ` not counted (version ${run.version}, attempt ${run.attempt})`)],
      renderBadge(run.status),
      run.started.slice(0, 19),
      h("td.wrap", run.reason),
    ];
  }
  function showMatchingRuns(filter) {
    const runIds = study.run_ids.filter((runId) => {
      const { name, status } = report.runs[runId];
      return `${runId} ${name} ${status}`.toLowerCase().includes(filter);
    });
    container.replaceChildren(renderTable(["Run", "Name", "Status", "Started (UTC)", "Why"], runIds, renderCells, 20));
  }
  showMatchingRuns("");
  return h("div.card", h("div.controls", renderSearchBox("Filter runs", showMatchingRuns)), container);
}

function renderRefusalsSection({ refusals }) {
  if (!refusals.length) return renderMutedText("No launch was refused.");
  const renderReason = ({ message, cause }) => [h("div", message), cause && h("pre.muted", cause)];
  const renderCells = ({ time, version, step, reasons }) => [
    new Date(time / 1000).toISOString().slice(0, 19).replace("T", " "),
    formatNumber(version),
    step ?? "all",
    h("td.wrap", reasons.map(renderReason)),
  ];
  return h("div.card", renderTable(["When (UTC)", "Version", "Step", "Why"], refusals, renderCells, 10));
}

function renderVersionCard({ version, state, reason, changes, kept_stages: keptStages, diff_index: diffIndex }) {
  return h(
    "div.card",
    h("h3", `Version ${version} `, h("span.muted", state)),
    h("p", reason ? `Opened because: ${reason}` : "The study as it was first registered."),
    keptStages.length > 0 && h("p", `Kept on earlier source: ${keptStages.join(", ")}`),
    changes.length > 0 && h("pre", changes.join("\n")),
    diffIndex !== null && renderCollapsible("Source diff", () => renderSourceDiff(diffIndex)),
  );
}

function renderVersionsSection({ versions }) {
  return versions.map(renderVersionCard);
}
