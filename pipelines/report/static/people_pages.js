// The People page, which lists the identities, and the page of one identity.
"use strict";

const CHART_SERIES_COUNT = 6; // report.css has as many colors.
const INITIAL_APPEARANCES_PER_VIDEO = 12;

function createIdentityLink(identity, text = formatIdentityName(identity)) {
  return createElement("a", { href: `#people/${identity.identity_id}` }, text);
}

// Resolve to the totals of every identity.
async function loadIdentities() {
  if (!archive.people) return [];
  archive.identities ??= convertToRows(await fetchData(archive.people.totals_file));
  return archive.identities;
}

// A link to an identity stays valid after that has been merged into another.
function resolveMergedId(idText) {
  const successors = archive.people?.merged_ids ?? {};
  return Object.hasOwn(successors, idText) ? resolveMergedId(String(successors[idText])) : idText;
}

async function loadAppearances(identityId) {
  const fileNames = archive.people.appearance_files;
  const columns = await loadData(fileNames[identityId % fileNames.length]);
  return convertToRows(columns, (index) => columns.identity_id[index] === identityId);
}

function defineTotalColumns() {
  return [
    defineDurationColumn("seconds", "Screen time"),
    defineDurationColumn("speaking_seconds", "Speaking time"),
    defineDurationColumn("photo_seconds", "As a photo"),
  ];
}

class PeoplePage {
  element = getElement("#people-page");
  link = getElement("#people-link");
  #selectedIds = new Set();
  #chartIdentities = [];
  #chartUpdate = null;

  constructor() {
    this.chart = new ScreenTimeChart(getElement("#people-chart"));
    const instructions = "Select one person below to name them, or several to merge them into the first.";
    this.commands = new LabelCommands(getElement("#people-commands"), "Name or merge", instructions);
    this.commands.setSelection([]);
    this.table = new DataTable({
      container: getElement("#people"),
      columns: this.#defineColumns(),
      nouns: ["person", "people"],
      defaultSort: "-seconds",
      onChange: (identities) => (this.#chartUpdate = this.#updateChart(identities.slice(0, CHART_SERIES_COUNT))),
    });
  }

  async show(signal) {
    const identities = await loadIdentities();
    signal.throwIfAborted();
    const notice = getElement("#people-notice");
    const reason = getIdentifyReason();
    setMessage(notice, reason || (identities.length ? "" : "No track is good enough to be given an identity."));
    if (reason) {
      notice.append(
        " Run ",
        createElement("code", {}, formatCommand("identify")),
        ", and then \u201cfacetracks report\u201d again.",
      );
    }
    getElement("#people-content").hidden = identities.length === 0;
    this.table.setRows(identities);
    await this.#chartUpdate;
  }

  #defineColumns() {
    const renderThumbnails = ({ thumbnails }) =>
      createElement(
        "span",
        {},
        ...thumbnails.map((track) => createThumbnail(archive.videosById.get(track.video_id), track.track_id)),
      );
    return [
      defineSelectionColumn({
        title: "Select",
        selection: this.#selectedIds,
        getKey: (identity) => identity.identity_id,
        getLabel: formatIdentityName,
        onChange: () => this.commands.setSelection([...this.#selectedIds]),
      }),
      { key: "name", title: "Name", getText: formatIdentityName, renderCell: createIdentityLink },
      { title: "Faces", className: "thumbnails large", renderCell: renderThumbnails },
      ...defineTotalColumns(),
      defineCountColumn("video_count", "Videos"),
      defineCountColumn("appearance_count", "Appearances"),
      { ...defineCountColumn("identity_id", "ID"), getText: (identity) => String(identity.identity_id) },
    ];
  }

  // Plot the first rows of the table.
  async #updateChart(identities) {
    this.#chartIdentities = identities;
    const loadSeries = async (identity) => ({
      name: formatIdentityName(identity),
      appearances: await loadAppearances(identity.identity_id),
    });
    try {
      const series = await Promise.all(identities.map(loadSeries));
      if (this.#chartIdentities === identities) this.chart.setSeries(series);
    } catch (error) {
      this.chart.showMessage(error.message);
    }
  }
}

// Return why `facetracks identify` is needed, or an empty string.
function getIdentifyReason() {
  if (!archive.people) return "The people in this index have not been identified yet.";
  const trackCount = archive.people.pending_track_count;
  return trackCount
    ? `This page omits ${formatCount(trackCount, "appearance")} indexed since the people were identified.`
    : "";
}

class IdentityPage {
  element = getElement("#identity-page");
  link = getElement("#people-link");
  #identityId = null;
  #splitVideoIds = new Set();

  constructor() {
    this.chart = new ScreenTimeChart(getElement("#identity-chart"));
    const instructions =
      "Enter a name. Or select the videos below that show someone else, to split them off under that name.";
    this.commands = new LabelCommands(getElement("#identity-commands"), "Name or split", instructions);
    const dateColumn = archive.metadata.find((column) => column.type === "date");
    this.table = new DataTable({
      container: getElement("#identity-appearances"),
      columns: this.#defineColumns(),
      nouns: ["video", "videos"],
      defaultSort: dateColumn?.key ?? "name",
      pageSize: 50,
    });
  }

  async show(signal) {
    const idText = resolveMergedId(router.path.split("/")[1]);
    const identity = (await loadIdentities()).find((candidate) => String(candidate.identity_id) === idText);
    if (!identity) {
      throw new PageError("Unknown person", `This report has no identity \u201c${idText}\u201d. `);
    }
    const appearances = await loadAppearances(identity.identity_id);
    signal.throwIfAborted();

    if (this.#identityId !== identity.identity_id) {
      this.#splitVideoIds.clear();
      this.commands.nameInput.value = "";
    }
    this.#identityId = identity.identity_id;
    this.#updateCommands();
    const name = formatIdentityName(identity);
    const [{ video_id: videoId, track_id: trackId }] = identity.thumbnails;
    this.element.querySelector("h1").replaceChildren(createThumbnail(archive.videosById.get(videoId), trackId), name);
    renderTotals(getElement("#identity-totals"), {
      "screen time": formatDuration(identity.seconds),
      "speaking time": formatDuration(identity.speaking_seconds),
      [identity.appearance_count === 1 ? "appearance" : "appearances"]: formatNumber(identity.appearance_count),
      [identity.video_count === 1 ? "video" : "videos"]: formatNumber(identity.video_count),
    });
    this.chart.setSeries([{ name, appearances }]);
    const createRow = ([id, tracks]) => ({ ...archive.videosById.get(id), ...computeTrackTotals(tracks), tracks });
    this.table.setRows([...Map.groupBy(appearances, (track) => track.video_id)].map(createRow));
  }

  #updateCommands() {
    this.commands.setSelection([this.#identityId], [...this.#splitVideoIds]);
  }

  #defineColumns() {
    return [
      defineVideoNameColumn(),
      { title: "Appearances", className: "appearances", renderCell: renderVideoAppearances },
      ...archive.metadata,
      ...defineTotalColumns(),
      defineSelectionColumn({
        title: "Split",
        selection: this.#splitVideoIds,
        getKey: (video) => video.video_id,
        getLabel: (video) => video.name,
        onChange: () => this.#updateCommands(),
      }),
    ];
  }
}

// `video` has the `tracks` of one identity. The route's parameter `expanded` lists the videos that show all of them.
function renderVideoAppearances(video) {
  const body = createElement("div", { className: "appearance-grid" });
  const cell = createElement("div", {}, body);
  const getExpandedIds = () => getParameter("expanded").split(" ").filter(Boolean);
  const list = new PagedList({
    container: body,
    pageSize: video.tracks.length,
    createItem: (track) => createAppearanceItem(video, track),
    onExtend: () => updateRoute({ expanded: [...getExpandedIds(), video.video_id].join(" ") }),
  });
  list.setItems(video.tracks, getExpandedIds().includes(video.video_id) ? Infinity : INITIAL_APPEARANCES_PER_VIDEO);
  return cell;
}

// Return an element with a link to `track`, its start and end, and its length. `name` precedes the length.
function createAppearanceItem(video, track, name) {
  const details = [name, formatTrackTotals([track])].filter(Boolean).join(SEPARATOR);
  const text = createElement("span", {}, formatInterval(video, track), createElement("small", {}, details));
  const link = createVideoLink(video, track.start_time, createThumbnail(video, track.track_id), text);
  return createElement("div", {}, Object.assign(link, { className: "appearance" }));
}
