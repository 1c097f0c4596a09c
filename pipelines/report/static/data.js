// Loading of the data files, and the overview of the archive that every page uses.
"use strict";

const MAX_CACHED_FILES = 200;

// An error whose `title` and `message` replace the page.
class PageError extends Error {
  constructor(title, message) {
    super(message);
    this.title = title;
  }
}

// The overview that builder.py writes, with `videos` as objects and `metadata` as table columns.
const archive = {};
const dataCache = new Map(); // Promises by file name, the least recently used first.

// Called by every data file.
function receiveData(value) {
  document.currentScript.data = value;
}

// Resolve to the value in data/NAME.js, or reject with a `PageError`.
function fetchData(name) {
  const path = `data/${name}.js`;
  const script = createElement("script", { src: path });
  return new Promise((resolve, reject) => {
    const settle = (event) => {
      script.remove();
      if ("data" in script) return resolve(script.data);
      const message =
        event.type === "error"
          ? `The data file ${path} is missing. Reload the page, or else run \u201cfacetracks report\u201d again.`
          : `The data file ${path} is damaged. Delete it, and run \u201cfacetracks report\u201d again.`;
      reject(new PageError("Cannot load the data", message));
    };
    script.addEventListener("load", settle);
    script.addEventListener("error", settle);
    document.head.append(script);
  });
}

// Like `fetchData`, but recent results are reused.
function loadData(name) {
  const promise = dataCache.get(name) ?? fetchData(name);
  promise.catch(() => dataCache.delete(name));
  dataCache.delete(name);
  dataCache.set(name, promise);
  if (dataCache.size > MAX_CACHED_FILES) dataCache.delete(dataCache.keys().next().value);
  return promise;
}

// Convert one array per column to one object per row, for the row indices that `isSelected` accepts.
function convertToRows(columns, isSelected = () => true) {
  const entries = Object.entries(columns);
  const rows = [];
  for (const index of entries[0][1].keys()) {
    if (!isSelected(index)) continue;
    const row = {};
    for (const [name, values] of entries) row[name] = values[index];
    rows.push(row);
  }
  return rows;
}

async function loadArchive() {
  const overview = await fetchData(document.body.dataset.overview);
  const videos = convertToRows(overview.videos);
  videos.forEach((video, index) => (video.index = index));
  const defineColumn = ([name, texts]) => ({
    key: `meta_${name}`,
    title: name.replace(/^meta_/, "").replaceAll("_", " "),
    getText: (video) => texts[video.index],
    ...inferColumnType(texts),
  });
  Object.assign(archive, overview, {
    videos,
    videosById: new Map(videos.map((video) => [video.video_id, video])),
    metadata: overview.metadata.map(defineColumn),
  });
}
