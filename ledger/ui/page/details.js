// The side panel: the details of a run, a step or a planned cell, or the provenance of a table cell.
const CHECK_COLUMNS = ["Check", "Measured", "Bound", "Result"];
const DIFF_LINE_SELECTORS = { "+": "div.added", "-": "div.removed", "@": "div.hunk-header", " ": "div" };
const MAX_EXPANDED_DIFF_FILES = 3;
const MAX_LISTED_PRODUCERS = 3;

function renderCheckCells(check) {
  return [
    h("code", check.expression),
    formatNumber(check.value),
    formatNumber(check.bound),
    [renderBadge(check.passed ? "pass" : "fail"), check.problem && ` ${check.problem}`],
  ];
}

function renderFileDiff({ path, status, lines, note }, isOpen) {
  const title = [h("code", path), h("span.muted", note ? ` ${status}; ${note}` : ` ${status}`)];
  if (!lines.length) return h("p", title);
  const renderLine = ([prefix, text]) => h(DIFF_LINE_SELECTORS[prefix], prefix + text);
  return renderCollapsible(title, () => h("pre.diff", lines.map(renderLine)), isOpen);
}

function renderSourceDiff(diffIndex) {
  const { file_indexes: fileIndexes, note } = report.source_diffs[diffIndex];
  const isOpen = fileIndexes.length <= MAX_EXPANDED_DIFF_FILES;
  const elements = fileIndexes.map((index) => renderFileDiff(report.file_diffs[index], isOpen));
  if (note) elements.push(renderMutedText(note));
  else if (!fileIndexes.length) elements.push(renderMutedText("No source file differs."));
  return elements;
}

/** Return the ids of the runs that produced `input`, an artifact of the run `runId`. */
function findProducerIds(runId, input) {
  const isMatchingOutput = ({ role, blake3 }) => role === "output" && blake3 === input.blake3;
  const otherIds = Object.keys(report.runs).filter((otherId) => otherId !== runId);
  const producerIds = otherIds.filter((otherId) => report.runs[otherId].artifacts.some(isMatchingOutput));
  // Several runs can write identical files. The run read the outputs of those that its launch cited as evidence.
  const citedIds = producerIds.filter((otherId) => report.runs[runId].evidence.includes(otherId));
  return citedIds.length ? citedIds : producerIds;
}

function renderArtifactTable(runId) {
  function renderCells(artifact) {
    const producerIds = artifact.role === "input" ? findProducerIds(runId, artifact) : [];
    const producerLinks = producerIds.slice(0, MAX_LISTED_PRODUCERS).map((id) => h("div", "from ", renderRunLink(id)));
    return [
      [`${artifact.role} ${artifact.name ?? ""}`, producerLinks],
      h("td.wrap", h("code", artifact.path)),
      h("code", artifact.blake3),
      artifact.size.toLocaleString("en"),
    ];
  }
  return renderTable(["File", "Path", "BLAKE3", "Bytes"], report.runs[runId].artifacts, renderCells, 20);
}

function renderRunProperties(runId) {
  const run = report.runs[runId];
  const exitCodeSuffix = run.exit_code === null ? "" : `, exit code ${run.exit_code}`;
  const properties = [
    ["Run", h("code", runId)],
    ["Status", [renderBadge(run.status), run.reason && ` ${run.reason}`]],
    ["Version", run.version && `${run.version}, attempt ${run.attempt}`],
    ["Started", run.started],
    ["Ended", run.ended && `${run.ended}${exitCodeSuffix}`],
    ["Command", run.command && h("code", run.command)],
    ["Source", run.source_hash && h("code", run.source_hash)],
    ["Git", run.git_state && [run.commit && [h("code", run.commit), ", "], run.git_state]],
    ["Editable installs", run.editables.join(", ")],
    ["Python", run.python],
    ["GPUs", run.gpus],
    ...run.notes.map((note) => ["Note", note]),
  ];
  const presentProperties = properties.filter(([, value]) => value);
  return h("dl", presentProperties.map(([name, value]) => [h("dt", name), h("dd", value)]));
}

function renderRunLineage(runId) {
  const run = report.runs[runId];
  const citedIds = run.evidence.filter((id) => report.runs[id]);
  const renderCells = (id) => [renderRunLink(id), report.runs[id].name, renderBadge(report.runs[id].status)];
  return [
    citedIds.length > 0 && renderTable(["Launched after", "Name", "Status"], citedIds, renderCells, 20),
    run.artifacts.length ? renderArtifactTable(runId) : renderMutedText("The run recorded no file."),
  ];
}

function renderRunSource(run) {
  const elements = [];
  if (run.commit_diff_index !== null) {
    elements.push(h("h4", "Changes from its commit"), renderSourceDiff(run.commit_diff_index));
  }
  if (run.version_diff_index !== null) {
    elements.push(h("h4", "Changes from this run to the study's current version"), renderSourceDiff(run.version_diff_index));
  }
  if (elements.length) return elements;
  return renderMutedText(run.git_state === "clean" ? "Identical to its commit." : "There is nothing to compare it with.");
}

function renderRunDetails(runId) {
  const run = report.runs[runId];
  const renderConfig = () => h("pre", run.config_line_indexes.map((index) => report.config_lines[index]).join("\n"));
  return [
    h("h2", run.name),
    renderRunProperties(runId),
    run.checks.length > 0 && [h("h3", "Checks"), renderTable(CHECK_COLUMNS, run.checks, renderCheckCells)],
    h("h3", "Lineage"),
    renderRunLineage(runId),
    h("h3", "Source"),
    renderRunSource(run),
    h("h3", "Recorded"),
    renderRunCurves(runId),
    renderCollapsible(`Config (${run.config_line_indexes.length})`, renderConfig),
    renderCollapsible(`Last values (${run.results.length})`, () => renderTable(["Metric", "Value"], run.results)),
  ];
}

/** Return a table with a row for each check of each of `cells`, and one row for a cell that has no checks. */
function renderCheckTable(cells) {
  const rows = cells.flatMap((cell) => {
    const checks = report.runs[cell.run_id]?.checks ?? [];
    if (!checks.length) return [{ cell, check: null, isFirstOfCell: true }];
    return checks.map((check, index) => ({ cell, check, isFirstOfCell: index === 0 }));
  });
  function renderCells({ cell, check, isFirstOfCell }) {
    if (!check) {
      const status = [renderBadge(cell.status), cell.reason && ` ${cell.reason}`];
      return [cell.label, renderRunLink(cell.run_id), "", "", "", status];
    }
    if (!isFirstOfCell) return ["", "", ...renderCheckCells(check)];
    const label = [cell.label, cell.status !== "completed" && [" ", renderBadge(cell.status)]];
    return [label, renderRunLink(cell.run_id), ...renderCheckCells(check)];
  }
  return renderTable(["Cell", "Run", ...CHECK_COLUMNS], rows, renderCells);
}

function renderStepDetails(study, step) {
  return [h("h2", step.name), renderCheckTable(step.cell_indexes.map((index) => study.cells[index]))];
}

/** Return `cells` and their transitive dependencies, in plan order. */
function findUpstreamCells(study, cells) {
  const reachableCells = new Set(cells);
  // Iteration over a Set also visits the members that are added during it.
  for (const cell of reachableCells) {
    for (const index of cell.needs) reachableCells.add(study.cells[index]);
  }
  return study.cells.filter((cell) => reachableCells.has(cell));
}

function renderCheckpointTable(cells) {
  const rows = cells.flatMap((cell) => {
    const artifacts = report.runs[cell.run_id]?.artifacts ?? [];
    const declaredOutputs = artifacts.filter(({ role, name }) => role === "output" && name);
    return declaredOutputs.map((output) => ({ cell, output }));
  });
  if (!rows.length) return renderMutedText("No upstream run has a declared output.");
  const renderCells = ({ cell, output }) => [
    cell.label,
    renderRunLink(cell.run_id),
    [`${output.name} `, h("code", output.path.split("/").pop())],
    h("code", output.blake3),
  ];
  return renderTable(["Produced by", "Run", "Output", "BLAKE3"], rows, renderCells);
}

function renderSeedOutcome(table, seed, cell) {
  if (seed.status !== "completed" || table.is_query) return [renderBadge(seed.status), " ", cell?.reason];
  if (seed.succeeded) return renderBadge("pass", "succeeded");
  return [renderBadge("fail", "missed"), seed.missed.map((expression) => h("div", h("code", expression)))];
}

/** Return the runs, checkpoints and gates that the table cell at `rowIndex` and `columnIndex` depends on. */
function renderTableCellDetails(study, table, rowIndex, columnIndex) {
  const row = table.rows[rowIndex];
  const seeds = row.seed_indexes?.map((index) => table.seeds[index]) ?? table.seeds;
  const stageCells = study.cells.filter((cell) => !cell.is_gate);
  const cellsByLabel = new Map(stageCells.map((cell) => [cell.label, cell]));
  const upstreamCells = findUpstreamCells(study, seeds.flatMap(({ label }) => cellsByLabel.get(label) ?? []));
  const gateCells = upstreamCells.filter((cell) => cell.is_gate);
  const rowTitle = [`Table ${table.name}`, ...row.cells.slice(0, table.label_column_count)].join(" · ");
  const renderSeedCells = (seed) => [
    seed.label,
    renderRunLink(seed.run_id),
    ...(seed.values ?? []).map(formatNumber),
    renderSeedOutcome(table, seed, cellsByLabel.get(seed.label)),
  ];
  return [
    h("h2", `${table.header[columnIndex]}: ${row.cells[columnIndex]}`),
    renderMutedText(rowTitle, !row.seed_indexes && " · all runs of the table"),
    h("h3", "Runs"),
    renderTable(["Cell", "Run", ...table.columns, "Outcome"], seeds, renderSeedCells),
    h("h3", "Checkpoints"),
    renderCheckpointTable(upstreamCells),
    h("h3", "Gates"),
    gateCells.length ? renderCheckTable(gateCells) : renderMutedText("These runs depend on no gate."),
  ];
}

function renderPlannedCellDetails(study, cell) {
  const dependencies = findUpstreamCells(study, [cell]).filter((upstreamCell) => upstreamCell !== cell);
  return [
    h("h2", cell.label),
    h("p", renderBadge(cell.status), " ", cell.reason),
    dependencies.length > 0 && [h("h3", "Dependencies"), renderCheckTable(dependencies)],
  ];
}
