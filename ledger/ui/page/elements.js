// DOM helpers, and the state that all scripts share. `ledger report` concatenates the scripts into one scope.

/** The report's JSON data, and the metric values of all curves as one Float32Array. `main.js` sets both. */
let report;
let metricValues;

/**
 * Return an element for `selector`, a tag name followed by `.class` names. `h` is the conventional hyperscript name.
 *
 * Each of `children` is a node, a string, an object of properties, or an array of these; null, undefined and false are
 * skipped. Every element of the page is created here, so that a string is always inserted as text and never as markup.
 */
function h(selector, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = document.createElement(tagName);
  element.classList.add(...classNames);
  for (const child of children.flat(Infinity)) {
    if (child === null || child === undefined || child === false) continue;
    const isPropertyObject = typeof child === "object" && !(child instanceof Node);
    if (isPropertyObject) Object.assign(element, child);
    else element.append(child);
  }
  return element;
}

function deduplicate(items) {
  return [...new Set(items)];
}

function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function joinTruncated(items, maxItems) {
  const joined = items.slice(0, maxItems).join(", ");
  return items.length > maxItems ? `${joined} and ${items.length - maxItems} more` : joined;
}

/** Return a number with at most five significant digits, a dash for null or undefined, and any other value unchanged. */
function formatNumber(value) {
  if (typeof value !== "number") return value ?? "–";
  const magnitude = Math.abs(value);
  if (Number.isInteger(value) && magnitude < 1e9) return String(value);
  const rounded = Number(value.toPrecision(5));
  return magnitude < 1e-3 || magnitude >= 1e9 ? rounded.toExponential() : String(rounded);
}

/** Return the CSS class and the symbol for `status`. The symbol keeps statuses distinguishable without color. */
function getStatusStyle(status) {
  if (["completed", "pass"].includes(status)) return { className: "success", symbol: "✓" };
  if (["failed", "fail"].includes(status)) return { className: "failure", symbol: "✗" };
  if (["missing", "imported", "exploratory"].includes(status)) return { className: "neutral", symbol: "○" };
  return { className: "pending", symbol: "…" };
}

function renderMutedText(...children) {
  return h("p.muted", children);
}

function renderButton(text, onclick) {
  return h("button", { type: "button", onclick }, text);
}

function renderList(selector, items) {
  return h(selector, items.map((item) => h("li", item)));
}

/** Return a search box that passes its text, in lower case, to `onChange`. */
function renderSearchBox(label, onChange) {
  const oninput = (event) => onChange(event.target.value.toLowerCase());
  return h("input", { type: "search", placeholder: label, ariaLabel: label, oninput });
}

function renderBadge(status, text = status) {
  const { className, symbol } = getStatusStyle(status);
  return h(`span.badge.${className}`, `${symbol} ${text}`);
}

/** Return a badge for each distinct status of `cells`, with its count. */
function renderStatusCounts(cells) {
  const counts = new Map();
  for (const { status } of cells) counts.set(status, (counts.get(status) ?? 0) + 1);
  return [...counts].map(([status, count]) => renderBadge(status, `${count.toLocaleString("en")} ${status}`));
}

/** Append the first `pageSize` of `items` to `container`, and return a button that appends the next page. */
function paginateItems(container, items, renderItem, pageSize) {
  let renderedCount = 0;
  const button = h("button.show-more", { type: "button", onclick: appendPage });
  function appendPage() {
    const page = items.slice(renderedCount, renderedCount + pageSize);
    renderedCount += pageSize;
    container.append(...page.map(renderItem));
    button.hidden = renderedCount >= items.length;
    button.textContent = `Show more (${items.length - renderedCount} left)`;
  }
  appendPage();
  return button;
}

/** Return a paginated table. `renderCells` returns an item's cells, each a `td` element or the content of one. */
function renderTable(header, items, renderCells = (row) => row, pageSize = 50) {
  const wrapCell = (content) => (content instanceof HTMLTableCellElement ? content : h("td", content));
  const renderRow = (item) => h("tr", renderCells(item).map(wrapCell));
  const head = h("thead", h("tr", header.map((name) => h("th", name))));
  const body = h("tbody");
  const showMoreButton = paginateItems(body, items, renderRow, pageSize);
  return h("div.scroll", h("table", head, body), showMoreButton);
}

/** Return a `details` element that calls `renderContent` when it is first opened. */
function renderCollapsible(title, renderContent, isOpen = false) {
  const details = h("details", h("summary", title));
  details.addEventListener("toggle", () => details.append(h("div", renderContent())), { once: true });
  details.open = isOpen;
  return details;
}

/** Return a link to the run's details, or a dash if the run is not in the report. */
function renderRunLink(runId) {
  return report.runs[runId] ? h("a.id", { href: `#run-${runId}` }, runId.slice(0, 8)) : "–";
}
