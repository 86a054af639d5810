// Entry point: decompresses the report's data, and routes the URL fragment to a study page and a details panel.
const navigation = document.querySelector("nav");
const mainContent = document.querySelector("main");
const detailsPanel = document.querySelector("dialog");
let currentStudyIndex = null;

/** Return a Response with the content of the element `elementId`, which is gzipped and base64-encoded. */
function decompressElement(elementId) {
  const binaryString = atob(document.getElementById(elementId).textContent);
  const bytes = new Uint8Array(binaryString.length);
  for (let index = 0; index < binaryString.length; index++) bytes[index] = binaryString.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

/** Return the float32 values whose three high bytes are stored in `planes`, one byte plane after another. */
function decodeBytePlanes(planes) {
  const valueCount = planes.length / 3;
  const bits = new Uint32Array(valueCount);
  for (let index = 0; index < valueCount; index++) {
    bits[index] = (planes[index] << 8) | (planes[valueCount + index] << 16) | (planes[2 * valueCount + index] << 24);
  }
  return new Float32Array(bits.buffer);
}

function getStudyTitle(study) {
  return study.name ?? "Other runs";
}

/** Return the render function of each section of the study's page, by section title. */
function getSectionRenderers(study) {
  if (study.is_imported) return { Tables: renderTablesSection };
  if (!study.cells) return { Curves: renderCurvesSection, Runs: renderRunsSection };
  return {
    Tables: renderTablesSection,
    "Gates and stages": renderGraphSection,
    Curves: renderCurvesSection,
    "Planned grid": renderGridSection,
    Runs: renderRunsSection,
    Refusals: renderRefusalsSection,
    Versions: renderVersionsSection,
  };
}

function renderStudySummary(study) {
  if (study.is_imported) return "Scores that were imported from a file. They have no plan, runs or verdicts.";
  if (!study.cells) {
    const runCount = formatCount(study.run_ids.length, "run");
    return `${runCount}, exploratory or imported. They belong to no study, and appear in no study's tables.`;
  }
  const cellCount = formatCount(study.cells.length, "planned cell");
  return [`Version ${study.version} · ${cellCount} `, renderStatusCounts(study.cells)];
}

function renderStudyHeader(study) {
  const caveats = study.caveats?.length > 0 && renderList("ul.caveats", study.caveats);
  return h("header", h("h1", getStudyTitle(study)), renderMutedText(renderStudySummary(study)), caveats);
}

function renderFooter() {
  const sentences = [
    `Made by Gatebook ${report.release}${report.anonymous ? " for blind review" : ""}.`,
    "Host names, user names and absolute paths in runs' records are withheld.",
    "Charts by Vega and Vega-Lite (BSD 3-Clause, © University of Washington Interactive Data Lab).",
  ];
  return h("footer.muted", sentences.join(" "));
}

/** Return a link to each study, with a button for each of `sections` under the current one. */
function renderNavigation(sections) {
  const sectionButtons = sections.map((section) => {
    return renderButton(section.firstChild.textContent, () => section.scrollIntoView());
  });
  const studyLinks = report.studies.map((study, index) => {
    const isCurrent = index === currentStudyIndex;
    const link = h(isCurrent ? "a.current" : "a", { href: `#study-${index}` }, getStudyTitle(study));
    return isCurrent ? [link, sectionButtons] : link;
  });
  return h("div", h("b", "Gatebook"), studyLinks);
}

function showStudy(studyIndex) {
  if (studyIndex === currentStudyIndex) return;
  currentStudyIndex = studyIndex;
  const study = report.studies[studyIndex];
  const sections = Object.entries(getSectionRenderers(study)).map(([title, renderSection]) => {
    return h("section", h("h2", title), renderSection(study, studyIndex));
  });
  mainContent.replaceChildren(renderStudyHeader(study), ...sections, renderFooter());
  navigation.replaceChildren(renderNavigation(sections));
  document.title = `${getStudyTitle(study)} · Gatebook report`;
  scrollTo(0, 0);
}

/** Parse `#run-ID`, `#study-STUDY`, `#step-STUDY-ITEM`, `#cell-STUDY-ITEM` or `#table-STUDY-ITEM-ROW-COLUMN`. */
function parseRoute(fragment) {
  const [kind, ...parameters] = fragment.slice(1).split("-");
  if (kind === "run") {
    const [runId] = parameters;
    return { kind, runId, studyIndex: report.studies.findIndex((study) => study.run_ids.includes(runId)) };
  }
  const [studyIndex, itemIndex, rowIndex, columnIndex] = parameters.map(Number);
  return { kind, studyIndex, itemIndex, rowIndex, columnIndex };
}

/** Return the content of the details panel for a route, or a falsy value if the route names no item of `study`. */
function renderRouteDetails(study, { kind, runId, itemIndex, rowIndex, columnIndex }) {
  switch (kind) {
    case "run":
      return renderRunDetails(runId);
    case "step": {
      const step = study.steps?.[itemIndex];
      return step && renderStepDetails(study, step);
    }
    case "cell": {
      const cell = study.cells?.[itemIndex];
      return cell && renderPlannedCellDetails(study, cell);
    }
    case "table": {
      const table = study.cells && study.tables[itemIndex];
      return table?.rows[rowIndex] && renderTableCellDetails(study, table, rowIndex, columnIndex);
    }
    default:
      return null;
  }
}

function showCurrentRoute() {
  const route = parseRoute(location.hash);
  const study = report.studies[route.studyIndex];
  showStudy(study ? route.studyIndex : (currentStudyIndex ?? 0));
  const details = study && renderRouteDetails(study, route);
  if (!details) {
    detailsPanel.close();
    return;
  }
  const backButton = detailsPanel.open && renderButton("Back", () => history.back());
  const buttons = h("div.buttons", backButton, renderButton("Close", closeDetailsPanel));
  detailsPanel.replaceChildren(h("div", buttons, details));
  if (!detailsPanel.open) detailsPanel.show();
  detailsPanel.scrollTop = 0;
}

function closeDetailsPanel() {
  if (detailsPanel.open) location.hash = `study-${currentStudyIndex}`;
}

async function loadReport() {
  report = await decompressElement("data").json();
  const bytePlanes = await decompressElement("values").arrayBuffer();
  metricValues = decodeBytePlanes(new Uint8Array(bytePlanes));
  addEventListener("hashchange", showCurrentRoute);
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") closeDetailsPanel();
  });
  showCurrentRoute();
}

loadReport();
