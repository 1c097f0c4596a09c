// The overview: totals, caption search and the table of videos.
"use strict";

// By the option values of #status-filter.
const STATUS_FILTERS = new Map([
  ["", () => true],
  ["problems", (video) => Boolean(video.problems)],
  ["people", (video) => video.people > 0],
]);

class VideosPage {
  element = getElement("#videos-page");
  link = getElement("#videos-link");
  #searchInput = getElement("#caption-search");
  #statusSelect = getElement("#status-filter");
  #searchController = new AbortController();

  constructor() {
    renderTotals(getElement("#totals"), {
      [archive.videos.length === 1 ? "video" : "videos"]: formatNumber(archive.videos.length),
      duration: formatDuration(computeSum(archive.videos, (video) => video.duration)),
      "with faces": formatDuration(computeSum(archive.videos, (video) => video.face_seconds)),
      "with problems": formatNumber(computeSum(archive.videos, STATUS_FILTERS.get("problems"))),
    });
    const nouns = ["video", "videos"];
    this.table = new DataTable({
      container: getElement("#videos"),
      columns: defineVideoColumns(),
      nouns,
      defaultSort: "name",
    });
    this.resultList = new PagedList({
      container: getElement("#search-result-list"),
      pageSize: 100,
      createItem: createSearchResult,
      onExtend: (resultCount) => updateRoute({ results: resultCount }),
    });
    this.#searchInput.addEventListener("input", () => {
      updateRoute({ search: this.#searchInput.value, results: "" });
      this.#searchCaptions();
    });
    this.#statusSelect.addEventListener("change", () => {
      updateRoute({ show: this.#statusSelect.value, rows: "" });
      this.#listVideos();
    });
  }

  async show() {
    this.#searchInput.value = getParameter("search");
    this.#statusSelect.value = STATUS_FILTERS.has(getParameter("show")) ? getParameter("show") : "";
    this.#listVideos();
    await this.#searchCaptions();
  }

  hide() {
    this.#searchController.abort();
  }

  #listVideos() {
    this.table.setRows(archive.videos.filter(STATUS_FILTERS.get(this.#statusSelect.value)));
  }

  async #searchCaptions() {
    this.#searchController.abort();
    this.#searchController = new AbortController();
    const { signal } = this.#searchController;
    const query = this.#searchInput.value.trim();
    const pattern = compilePhrase(query);
    getElement("#search-results").hidden = !pattern;
    if (!pattern) return;

    const status = getElement("#search-results h2");
    const showProgress = (fraction) => (status.textContent = `Searching: ${Math.round(100 * fraction)}%`);
    const { results, matchCount, errors } = await searchArchive(pattern, signal, showProgress);
    if (signal.aborted) return;
    status.textContent = archive.caption_files.length ? formatMatchCount(matchCount, query) : "No video has captions";
    if (matchCount > results.length) status.append(` (showing the first ${formatNumber(results.length)})`);
    setMessage(
      getElement("#search-results .error"),
      errors.length ? `The search is incomplete. ${errors[0].message}` : "",
    );
    this.resultList.setItems(
      results.map((result) => ({ ...result, pattern })),
      getCountParameter("results"),
    );
  }
}

function formatMatchCount(matchCount, query) {
  return matchCount ? formatCount(matchCount, "match", "matches") : `No caption contains \u201c${query}\u201d`;
}

function createSearchResult({ transcript: { video, source, hasAlternatives }, cue: [startTime, , text], pattern }) {
  const origin = [video.name, formatTimecode(video, startTime), hasAlternatives && source].filter(Boolean);
  const href = formatHash(formatVideoPath(video, startTime), { transcript: hasAlternatives && source });
  const caption = createElement("span", { dir: "auto" }, ...highlightPhrase(text, pattern));
  return createElement(
    "div",
    {},
    createElement("a", { href, className: "cue" }, createElement("span", {}, origin.join(SEPARATOR)), caption),
  );
}

function defineVideoNameColumn() {
  const renderCell = (video) => Object.assign(createVideoLink(video, 0, video.name), { title: video.path });
  return { key: "name", title: "Video", className: "name", getText: (video) => video.name, renderCell };
}

// Return a column of the directories, without the part that all share, unless they are all the same.
function defineDirectoryColumns() {
  const getDirectory = (video) => video.path.slice(0, video.path.lastIndexOf("/") + 1);
  const directories = [...new Set(archive.videos.map(getDirectory))].sort();
  if (directories.length < 2) return [];
  const [firstParts, lastParts] = [directories[0], directories.at(-1)].map((directory) => directory.split("/"));
  const sharedParts = firstParts.slice(
    0,
    firstParts.findIndex((part, index) => part !== lastParts[index]),
  );
  const prefixLength = sharedParts.length > 1 ? sharedParts.join("/").length + 1 : 0;
  return [{ key: "directory", title: "Directory", getText: (video) => getDirectory(video).slice(prefixLength, -1) }];
}

function defineVideoColumns() {
  const renderThumbnails = (video) =>
    createElement("span", {}, ...video.thumbnail_tracks.map((trackId) => createThumbnail(video, trackId)));
  const getStatusText = (video) => (video.problems ? `${video.status}: ${video.problems}` : video.status);
  const renderStatus = (video) =>
    createElement("span", { className: video.problems ? "error" : "muted" }, getStatusText(video));
  return [
    defineVideoNameColumn(),
    ...defineDirectoryColumns(),
    ...archive.metadata,
    { title: "Most screen time", className: "thumbnails", renderCell: renderThumbnails },
    defineCountColumn("people", "People"),
    defineDurationColumn("duration", "Duration"),
    defineDurationColumn("face_seconds", "With faces"),
    { key: "status", title: "Status", getText: getStatusText, renderCell: renderStatus },
  ];
}
