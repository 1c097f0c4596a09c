// A stacked bar chart of screen time, by a date or by any other metadata column of the videos.
"use strict";

const MAX_CATEGORY_BARS = 10;
const MAX_DATE_BARS = 62;
const MAX_LABELED_DATE_BARS = 4; // With more bars, only the first, middle and last have a label.
// From the shortest. `getIndex` numbers the periods consecutively, and `getLabel` names the period of such a number.
const DATE_PERIODS = [
  {
    name: "day",
    getIndex: (date) => Math.floor(date / MILLISECONDS_PER_DAY),
    getLabel: (index) => new Date(index * MILLISECONDS_PER_DAY).toISOString().slice(0, 10),
  },
  {
    name: "month",
    getIndex: (date) => 12 * date.getUTCFullYear() + date.getUTCMonth(),
    getLabel: (index) => `${Math.floor(index / 12)}-${formatField((index % 12) + 1)}`,
  },
  {
    name: "quarter",
    getIndex: (date) => 4 * date.getUTCFullYear() + Math.floor(date.getUTCMonth() / 3),
    getLabel: (index) => `${Math.floor(index / 4)} Q${(index % 4) + 1}`,
  },
  { name: "year", getIndex: (date) => date.getUTCFullYear(), getLabel: String },
];

class ScreenTimeChart {
  #series = [];

  constructor(container) {
    const fileDate = {
      key: "file_date",
      title: "file date",
      type: "date",
      parse: parseDate,
      getText: (video) => video.file_date ?? "",
    };
    const isDateColumn = (column) => column.type === "date";
    this.columns = [
      ...archive.metadata.toSorted((left, right) => isDateColumn(right) - isDateColumn(left)),
      { key: "video", title: "video", getText: (video) => video.name },
      fileDate,
    ];
    this.select = createElement("select", {}, ...this.columns.map((column) => new Option(column.title, column.key)));
    this.select.addEventListener("change", () => {
      updateRoute({ by: this.select.value });
      this.#render();
    });
    this.body = createElement("div", {});
    const label = createElement("label", {}, "by ", this.select);
    container.append(
      createElement("div", { className: "heading" }, createElement("h2", {}, "Screen time"), label),
      this.body,
    );
  }

  // Each of `series` has a `name` and `appearances`.
  setSeries(series) {
    this.#series = series;
    this.select.selectedIndex = Math.max(
      0,
      this.columns.findIndex((column) => column.key === getParameter("by")),
    );
    this.#render();
  }

  showMessage(text) {
    this.#series = [];
    this.body.replaceChildren(createElement("p", { className: "muted" }, text));
  }

  #render() {
    const column = this.columns[this.select.selectedIndex];
    const samples = this.#series.flatMap(({ appearances }, seriesIndex) =>
      [...Map.groupBy(appearances, (track) => track.video_id)]
        .map(([videoId, tracks]) => ({
          seriesIndex,
          text: column.getText(archive.videosById.get(videoId)),
          seconds: computeTrackTotals(tracks).seconds,
        }))
        .filter((sample) => sample.seconds > 0),
    );
    if (samples.length === 0) return this.showMessage("There is no screen time to plot. Photos do not count.");
    const names = this.#series.map((series) => series.name);
    const createLegendEntry = (name, index) =>
      createElement("span", {}, createElement("i", { className: `series-${index}` }), name);
    const legend = createElement(
      "p",
      { className: "legend", hidden: names.length < 2 },
      ...names.map(createLegendEntry),
    );
    const createChart = column.type === "date" ? createDateChart : createCategoryChart;
    this.body.replaceChildren(...createChart(samples, column, names), legend);
  }
}

function sumSeconds(samples) {
  return computeSum(samples, (sample) => sample.seconds);
}

// Return a bar with one segment per series. Its CSS property --fraction is its length relative to `maxSeconds`.
function createBar({ label, samples }, maxSeconds, seriesNames) {
  const lines = [`${label}: ${formatDuration(sumSeconds(samples))}`];
  const bar = createElement("div", { className: "bar", role: "img" });
  for (const [index, name] of seriesNames.entries()) {
    const seconds = sumSeconds(samples.filter((sample) => sample.seriesIndex === index));
    if (!seconds) continue;
    const segment = createElement("i", { className: `series-${index}` });
    segment.style.setProperty("--fraction", seconds / maxSeconds);
    bar.append(segment);
    if (seriesNames.length > 1) lines.push(`${name}: ${formatDuration(seconds)}`);
  }
  return Object.assign(bar, { title: lines.join("\n") });
}

// Return the elements of a chart with one horizontal bar per value of `column`, the longest first.
function createCategoryChart(samples, column, seriesNames) {
  const groups = [...Map.groupBy(samples, (sample) => sample.text || `No ${column.title}`)]
    .map(([label, groupSamples]) => ({ label, samples: groupSamples, seconds: sumSeconds(groupSamples) }))
    .sort((left, right) => right.seconds - left.seconds);
  const others = groups.splice(MAX_CATEGORY_BARS);
  const cells = groups.flatMap((group) => [
    createElement("span", { title: group.label }, group.label),
    createBar(group, groups[0].seconds, seriesNames),
    createElement("span", { className: "number" }, formatDuration(group.seconds)),
  ]);
  const note = `${formatNumber(others.length)} more: ${formatDuration(sumSeconds(others))}`;
  return [createElement("div", { className: "category-chart" }, ...cells), createChartNote(others.length ? note : "")];
}

// Return the elements of a chart with one vertical bar per day, month, quarter or year.
function createDateChart(samples, column, seriesNames) {
  const getValue = createValueGetter({ getText: (sample) => sample.text, parse: column.parse });
  const dates = new Map(samples.map((sample) => [sample, new Date(getValue(sample))]));
  const { dated = [], undated = [] } = Object.groupBy(samples, (sample) =>
    isNaN(dates.get(sample)) ? "undated" : "dated",
  );
  const note = createChartNote(undated.length ? `Without a date: ${formatDuration(sumSeconds(undated))}` : "");
  if (dated.length === 0) return [note];

  const sortedDates = [...new Set(dated.map(getValue))]
    .sort((left, right) => left - right)
    .map((value) => new Date(value));
  const countPeriods = ({ getIndex }) => getIndex(sortedDates.at(-1)) - getIndex(sortedDates[0]) + 1;
  const period = DATE_PERIODS.find((candidate) => countPeriods(candidate) <= MAX_DATE_BARS) ?? DATE_PERIODS.at(-1);
  const samplesByIndex = Map.groupBy(dated, (sample) => period.getIndex(dates.get(sample)));
  const groups = Array.from({ length: countPeriods(period) }, (_, offset) => {
    const index = period.getIndex(sortedDates[0]) + offset;
    return { label: period.getLabel(index), samples: samplesByIndex.get(index) ?? [] };
  });
  const maxSeconds = Math.max(...groups.map((group) => sumSeconds(group.samples)));
  const isAxisComplete = groups.length <= MAX_LABELED_DATE_BARS;
  const axisGroups = isAxisComplete ? groups : [groups[0], groups[Math.floor(groups.length / 2)], groups.at(-1)];
  const axisLabels = axisGroups.map(({ label }) => createElement("span", {}, label));
  return [
    createElement("div", { className: "axis" }, `${formatDuration(maxSeconds)} per ${period.name}`),
    createElement(
      "div",
      { className: "date-chart" },
      ...groups.map((group) => createBar(group, maxSeconds, seriesNames)),
    ),
    createElement("div", { className: isAxisComplete ? "axis complete" : "axis" }, ...axisLabels),
    note,
  ];
}

function createChartNote(text) {
  return createElement("p", { className: "muted", hidden: !text }, text);
}
