// A table with sorting, a filter for each column, and paging. Its state is in the route's parameters.
//
// A column has a `key`, a `title`, and `getText`, which returns a row's text. Optionally:
//   type:       "number" or "date", which sort by value and accept comparisons in their filter.
//   parse:      converts a text of that type to its value, or to NaN.
//   getValue:   returns a row's value, if that is not the result of `parse`.
//   renderCell: returns the content of a row's cell, if that is not its text.
// A column without `getText` has no sorting and no filter.
"use strict";

const MAX_FILTER_SUGGESTIONS = 50;
const TEXT_COLLATOR = new Intl.Collator("en", { numeric: true });
const MILLISECONDS_PER_DAY = 86_400_000;
const FILTER_HINTS = {
  text: "Words that the value contains, or =value for an exact match",
  number: "Text, or a comparison such as >10, <=5, =3 or 5..10",
  date: "Text, or a comparison such as >=2025-04-20 or 2025-04-01..2025-04-30",
};

function defineCountColumn(key, title) {
  const getValue = (row) => row[key];
  const getText = (row) => formatNumber(row[key]);
  return { key, title, type: "number", getValue, getText, parse: (text) => parseNumber(text, false) };
}

// Its filter compares with seconds, M:SS or H:MM:SS.
function defineDurationColumn(key, title) {
  const parse = (text) => text.split(":").reduce((seconds, field) => 60 * seconds + parseFloat(field), 0);
  const getValue = (row) => row[key] ?? NaN;
  return { key, title, type: "number", getValue, getText: (row) => formatDuration(row[key]), parse };
}

// Return a function that returns a row's sort key: a number or a text, or NaN if it has none.
function createValueGetter(column) {
  if (column.getValue) return column.getValue;
  if (!column.parse) return (row) => column.getText(row) || NaN;
  const valuesByText = new Map();
  return (row) => {
    const text = column.getText(row);
    if (!valuesByText.has(text)) valuesByText.set(text, column.parse(text));
    return valuesByText.get(text);
  };
}

// Return `rows` in the order of `column`. Those without a value come last in either direction.
function sortRows(rows, column, isDescending) {
  const getValue = createValueGetter(column);
  const sign = isDescending ? -1 : 1;
  const compareValues = (left, right) => {
    if (Number.isNaN(left) || Number.isNaN(right)) return Number.isNaN(left) - Number.isNaN(right);
    return sign * (typeof left === "number" ? left - right : TEXT_COLLATOR.compare(left, right));
  };
  const entries = rows.map((row) => ({ row, value: getValue(row) }));
  return entries.sort((left, right) => compareValues(left.value, right.value)).map((entry) => entry.row);
}

// Return a predicate on values for a filter such as >10 or 5..10, or null if `filter` is no comparison.
function parseComparison(filter, column) {
  // A date without a time stands for its whole day.
  const parseBounds = (text) => {
    const value = column.parse(text.trim());
    const isWholeDay = column.type === "date" && !text.includes(":");
    return [value, isWholeDay ? value + MILLISECONDS_PER_DAY - 1 : value];
  };
  const { operator, first, last } = /^(?<operator>[<>]=?|=)?(?<first>.*?)(\.\.(?<last>.*))?$/.exec(filter).groups;
  const [minimum] = parseBounds(first);
  const [, maximum] = parseBounds(last ?? first);
  if ((!operator && last === undefined) || Number.isNaN(minimum + maximum)) return null;
  return {
    "<": (value) => value < minimum,
    "<=": (value) => value <= maximum,
    "=": (value) => minimum <= value && value <= maximum,
    ">=": (value) => value >= minimum,
    ">": (value) => value > maximum,
  }[operator ?? "="];
}

// Return a predicate on rows for the text of a column's filter.
function createRowFilter(filter, column) {
  const matchesValue = column.parse && parseComparison(filter, column);
  if (matchesValue) {
    const getValue = createValueGetter(column);
    return (row) => matchesValue(getValue(row));
  }
  const query = normalizeText(filter);
  if (/^=./.test(query)) return (row) => [query, query.slice(1).trim()].includes(normalizeText(column.getText(row)));
  const terms = query.split(/\s+/);
  return (row) => {
    const text = normalizeText(column.getText(row));
    return terms.every((term) => text.includes(term));
  };
}

class DataTable {
  #rows = [];
  #sortedRows = [];
  #headerCells = new Map(); // By column.
  #filterInputs = new Map();

  // `nouns` are the singular and plural for a row. `defaultSort` is a column key, after "-" for descending order.
  // `onChange` receives the rows that match the filters, in order.
  constructor({ container, columns, nouns, defaultSort, pageSize = 100, onChange = () => {} }) {
    Object.assign(this, { columns, nouns, defaultSort, onChange });
    this.status = createElement("h2", { role: "status" });
    this.clearButton = createElement("button", { hidden: true }, "Clear filters");
    this.clearButton.addEventListener("click", () => this.#clearFilters());
    const head = createElement(
      "thead",
      {},
      createElement("tr", {}, ...columns.map((column) => this.#createHeaderCell(column))),
      createElement("tr", {}, ...columns.map((column) => this.#createFilterCell(column, container.id))),
    );
    const body = createElement("tbody", {});
    const scroller = createElement("div", { className: "table-scroller" }, createElement("table", {}, head, body));
    scroller.dataset.scroll = "";
    container.replaceChildren(createElement("div", { className: "heading" }, this.status, this.clearButton), scroller);
    this.list = new PagedList({
      container: scroller,
      body,
      pageSize,
      createItem: (row) => this.#createRow(row),
      onExtend: (rowCount) => updateRoute({ rows: rowCount }),
    });
    head.append(
      createElement(
        "tr",
        { className: "skip-row" },
        createElement("td", { colSpan: columns.length }, this.list.skipButton),
      ),
    );
  }

  // Show `rows`, with the sort order and filters of the route.
  setRows(rows) {
    this.#rows = rows;
    for (const [column, input] of this.#filterInputs) input.value = getParameter(`filter_${column.key}`);
    this.#applySort();
  }

  #getSortOrder() {
    const findOrder = (sort) => {
      const column = this.columns.find(({ key, getText }) => getText && key === sort.replace(/^-/, ""));
      return column && { column, isDescending: sort.startsWith("-") };
    };
    return findOrder(getParameter("sort")) ?? findOrder(this.defaultSort);
  }

  #applySort() {
    const { column: sortColumn, isDescending } = this.#getSortOrder();
    for (const [column, cell] of this.#headerCells) {
      cell.ariaSort = column !== sortColumn ? null : isDescending ? "descending" : "ascending";
    }
    this.#sortedRows = sortRows(this.#rows, sortColumn, isDescending);
    this.#applyFilters();
  }

  #applyFilters() {
    const activeInputs = [...this.#filterInputs].filter(([, input]) => input.value.trim());
    const filters = activeInputs.map(([column, input]) => createRowFilter(input.value.trim(), column));
    const rows = this.#sortedRows.filter((row) => filters.every((matchesRow) => matchesRow(row)));
    const total = formatCount(this.#rows.length, ...this.nouns);
    const matchSummary = rows.length
      ? `${formatNumber(rows.length)} of ${total}`
      : `No ${this.nouns[1]} match the filters`;
    this.status.textContent = filters.length ? matchSummary : total;
    this.clearButton.hidden = !filters.length;
    this.list.setItems(rows, getCountParameter("rows"));
    this.onChange(rows);
  }

  #clearFilters() {
    const inputs = [...this.#filterInputs];
    inputs.find(([, input]) => input.value)[1].focus(); // The button that has the focus is about to be hidden.
    updateRoute(Object.fromEntries(inputs.map(([column]) => [`filter_${column.key}`, ""])));
    this.setRows(this.#rows);
  }

  #createHeaderCell(column) {
    const cell = createElement("th", { scope: "col", className: getColumnClass(column) });
    this.#headerCells.set(column, cell);
    if (!column.getText) return Object.assign(cell, { textContent: column.title });
    const button = createElement("button", {}, column.title);
    button.addEventListener("click", () => {
      const order = this.#getSortOrder();
      const isDescending = order.column === column ? !order.isDescending : Boolean(column.getValue);
      updateRoute({ sort: `${isDescending ? "-" : ""}${column.key}`, rows: "" });
      this.#applySort();
    });
    cell.append(button);
    return cell;
  }

  #createFilterCell(column, tableId) {
    if (!column.getText) return createElement("td", {});
    const hint = FILTER_HINTS[column.type ?? "text"];
    const placeholder = column.type === "number" ? ">10" : "Filter";
    const input = createElement("input", {
      type: "search",
      size: 1,
      placeholder,
      title: hint,
      ariaLabel: `Filter by ${column.title}`,
    });
    input.addEventListener("input", () => {
      updateRoute({ [`filter_${column.key}`]: input.value, rows: "" });
      this.#applyFilters();
    });
    this.#filterInputs.set(column, input);
    const suggestions = createElement("datalist", { id: `${tableId}-${column.key}-suggestions` });
    input.addEventListener("focus", () => {
      const texts = column.parse ? [] : [...new Set(this.#rows.map(column.getText))].filter(Boolean);
      if (texts.length > MAX_FILTER_SUGGESTIONS || texts.length === 0) return;
      suggestions.replaceChildren(...texts.sort(TEXT_COLLATOR.compare).map((text) => new Option(text)));
      input.setAttribute("list", suggestions.id);
    });
    return createElement("td", { className: getColumnClass(column) }, input, suggestions);
  }

  #createRow(row) {
    const createCell = (column) =>
      createElement("td", { className: getColumnClass(column) }, (column.renderCell ?? column.getText)(row));
    return createElement("tr", {}, ...this.columns.map(createCell));
  }
}

function getColumnClass(column) {
  return column.className ?? column.type ?? "text";
}
