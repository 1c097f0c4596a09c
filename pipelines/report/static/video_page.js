// The page of one video: the player, the timeline, and the lists of appearances, captions and shots.
"use strict";

const LIST_PAGE_SIZE = 500;
const ADDRESS_UPDATE_MILLISECONDS = 400; // Safari allows 100 updates in 30 s.
const CUE_TOLERANCE_SECONDS = 0.05; // A seek to a cue shows the frame that starts just before it.

class VideoPage {
  element = getElement("#video-page");
  #video = null; // The entry in the archive, while the page shows a video that has frames.
  #data = null; // The content of its data file. `labelTracks` adds to each track.
  #cues = []; // Those that are listed.
  #cueIndex = -1; // Of the one at the playhead.
  #pattern = null; // Of the caption search.

  constructor() {
    const updateAddress = throttle(() => this.#updateAddress(), ADDRESS_UPDATE_MILLISECONDS);
    this.player = new Player((time, isSeek) => {
      drawOverlay(this.#data, time);
      this.timeline.movePlayhead(time, isSeek);
      this.#markCurrentCue(time);
      updateAddress();
    });
    this.timeline = new Timeline((time) => this.#seekTo(time));
    new ResizeObserver(() => this.#video && drawOverlay(this.#data, this.player.time)).observe(getElement("#frame"));

    const createList = (name, createItem) => {
      const onExtend = (itemCount) => updateRoute({ [`${name}s`]: itemCount });
      return new PagedList({ container: getElement(`#${name}-list`), pageSize: LIST_PAGE_SIZE, createItem, onExtend });
    };
    this.appearanceList = createList("appearance", (track) => createAppearanceItem(this.#video, track, track.label));
    this.cueList = createList("cue", (cue) => this.#createCueItem(cue));
    this.shotList = createList("shot", (shot) => this.#createShotItem(shot));

    for (const [name, selector] of Object.entries({ search: "#cue-search", transcript: "#transcript" })) {
      getElement(selector).addEventListener("input", ({ target }) => {
        updateRoute({ [name]: target.value, cues: "" });
        this.#renderCaptions();
      });
    }
    this.element.addEventListener("click", (event) => this.#handleLinkClick(event));
    this.element.addEventListener("keyup", ({ key }) => {
      if (key === "Tab" || key === "Enter") revealBelowPlayer(document.activeElement);
    });
  }

  async show(signal) {
    const [videoId, secondsText] = router.path.split("@");
    const video = archive.videosById.get(videoId);
    if (!video) {
      throw new PageError(
        "Unknown video",
        `This report has no video with the ID \u201c${videoId}\u201d. The link may be incomplete, or the video may have been removed.`,
      );
    }
    if (!video.duration) {
      const reason = video.status === "failed" ? `could not be indexed: ${video.problems}` : "has no frames yet";
      throw new PageError(video.name, `${video.path} ${reason}.`);
    }
    const [data, identitiesByTrack] = await Promise.all([fetchData(video.file), loadTrackIdentities(video)]);
    signal.throwIfAborted();

    labelTracks(data, identitiesByTrack);
    this.#video = video;
    this.#data = data;
    const time = clamp(Number(secondsText) || 0, 0, video.duration);
    renderVideoInfo(video, data);
    this.timeline.open(
      video,
      data.shots,
      groupTracksByPerson(data.tracks).map((tracks) => this.#createPersonLane(tracks)),
      time,
    );
    this.#renderAppearances();
    getElement("#shots h2").textContent = formatCount(data.shots.length, "shot");
    this.shotList.setItems(data.shots, getCountParameter("shots"));
    getElement("#captions").hidden = data.transcripts.length === 0;
    getElement("#cue-search").value = getParameter("search");
    const createOption = ({ source }) => new Option(source, source, false, source === getParameter("transcript"));
    getElement("#transcript").replaceChildren(...data.transcripts.map(createOption));
    getElement("#transcript").hidden = data.transcripts.length < 2;
    this.player.time = time;
    this.#renderCaptions();
    this.player.open(video, data, time, signal);
  }

  hide() {
    this.#video = null;
    this.player.close();
  }

  #seekTo(time) {
    this.player.seekTo(time);
    this.#updateAddress();
  }

  #updateAddress() {
    if (this.#video) updateRoute({}, formatVideoPath(this.#video, this.player.time));
  }

  // A link within this video seeks, without a history entry, and keeps the focus and the scroll position.
  #handleLinkClick(event) {
    const [videoId, secondsText] = event.target.closest("a")?.hash.slice(1).split("@") ?? [];
    if (!videoId || videoId !== this.#video?.video_id || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    this.#seekTo(Number(secondsText));
    getElement("#player").scrollIntoView({ block: "nearest" });
  }

  // `tracks` are those of one person.
  #createPersonLane(tracks) {
    const longestTrack = tracks.reduce((longest, track) =>
      getDuration(track) > getDuration(longest) ? track : longest,
    );
    const text = createElement("span", {}, longestTrack.label, createElement("small", {}, formatTrackTotals(tracks)));
    const properties = {
      className: "person",
      value: longestTrack.personKey,
      title: "List only this person's appearances",
    };
    const button = createElement("button", properties, createThumbnail(this.#video, longestTrack.track_id), text);
    button.addEventListener("click", ({ pointerType }) => {
      this.#selectPerson(getParameter("person") === button.value ? "" : button.value);
      // With a keyboard, the focused button must stay in view.
      if (pointerType) getElement("#appearances").scrollIntoView({ block: "nearest" });
    });
    return { label: button, tracks };
  }

  // An empty `personKey` selects everyone.
  #selectPerson(personKey) {
    updateRoute({ person: personKey, appearances: "" });
    this.#renderAppearances();
  }

  #renderAppearances() {
    const personTracks = this.#data.tracks.filter((track) => track.personKey === getParameter("person"));
    const [personTrack] = personTracks;
    const tracks = personTrack ? personTracks : this.#data.tracks;
    for (const button of this.element.querySelectorAll(".person")) {
      button.ariaPressed = String(button.value === personTrack?.personKey);
    }
    const count = tracks.length ? formatCount(tracks.length, "appearance") : "No faces were found";
    getElement("#appearances h2").textContent = personTrack ? `${personTrack.label}: ${count}` : count;
    this.appearanceList.setItems(tracks, getCountParameter("appearances"));

    const clearButton = createElement("button", {}, "Show everyone");
    clearButton.addEventListener("click", () => {
      this.#selectPerson("");
      getElement("#appearance-list a").focus();
    });
    const actions = [
      personTrack?.identity && createIdentityLink(personTrack.identity, "In all videos"),
      personTrack && clearButton,
    ];
    getElement("#appearance-actions").replaceChildren(...actions.filter(Boolean));
  }

  #renderCaptions() {
    const transcript = this.#data.transcripts[getElement("#transcript").selectedIndex] ?? { cues: [] };
    const query = getElement("#cue-search").value.trim();
    this.#pattern = compilePhrase(query);
    this.#cues = this.#pattern ? findPhrase(transcript, this.#pattern) : transcript.cues;
    const count = this.#cues.length;
    getElement("#captions h2").textContent = this.#pattern
      ? formatMatchCount(count, query)
      : formatCount(count, "caption");
    this.cueList.setItems(this.#cues, getCountParameter("cues"));
    this.#cueIndex = -1;
    this.#markCurrentCue(this.player.time);
  }

  // The list follows the playhead, unless the user is pointing at it.
  #markCurrentCue(time) {
    const cueTime = time + CUE_TOLERANCE_SECONDS;
    const index = this.#cues.findLastIndex(([startTime, endTime]) => startTime <= cueTime && time < endTime);
    if (index === this.#cueIndex) return;
    this.cueList.extendTo(index + 1);
    const list = this.cueList.body;
    list.children[this.#cueIndex]?.classList.remove("current");
    this.#cueIndex = index;
    const item = list.children[index];
    if (!item) return;
    item.classList.add("current");
    const isVisible =
      list.scrollTop <= item.offsetTop && item.offsetTop + item.offsetHeight <= list.scrollTop + list.clientHeight;
    if (!isVisible && !list.matches(":hover, :has(:focus-visible)"))
      list.scrollTop = item.offsetTop - list.clientHeight / 4;
  }

  #createCueItem([startTime, , text]) {
    const timecode = createElement("span", {}, formatTimecode(this.#video, startTime));
    const caption = createElement(
      "span",
      { dir: "auto" },
      ...(this.#pattern ? highlightPhrase(text, this.#pattern) : [text]),
    );
    return createElement(
      "div",
      {},
      Object.assign(createVideoLink(this.#video, startTime, timecode, caption), { className: "cue" }),
    );
  }

  #createShotItem(shot) {
    const fields = [`Shot ${shot.shot_id}`, formatInterval(this.#video, shot), formatDuration(getDuration(shot))];
    const link = createVideoLink(
      this.#video,
      shot.start_time,
      ...fields.map((text) => createElement("span", {}, text)),
    );
    return createElement("div", {}, Object.assign(link, { className: "shot" }));
  }
}

// Resolve to the identities of the tracks of `video`, by track ID.
async function loadTrackIdentities(video) {
  if (!archive.people) return new Map();
  const columns = await loadData(archive.people.label_files[video.shard]);
  const rows = convertToRows(columns, (index) => columns.video_id[index] === video.video_id);
  return new Map(rows.map((row) => [row.track_id, row]));
}

// A track is labeled with its identity, or else with the `person_id` that is local to its video.
function labelTracks(data, identitiesByTrack) {
  for (const track of data.tracks) {
    track.boxes = data.boxes[track.track_id] ?? []; // The faces of a live stream are stored after its tracks.
    track.identity = identitiesByTrack.get(track.track_id);
    track.label = track.identity ? formatIdentityName(track.identity) : `Person ${track.person_id}`;
    const initials = track.identity?.name?.match(/(?<!\S)\S/gu)?.join("");
    track.shortLabel = initials ?? String(track.identity?.identity_id ?? track.person_id);
    track.personKey = track.identity ? `identity-${track.identity.identity_id}` : String(track.person_id);
  }
}

// Return the tracks of each person, by descending screen time.
function groupTracksByPerson(tracks) {
  const people = [...Map.groupBy(tracks, (track) => track.personKey).values()];
  const totals = new Map(people.map((personTracks) => [personTracks, computeTrackTotals(personTracks)]));
  const compareBy = (name, left, right) => totals.get(right)[name] - totals.get(left)[name];
  return people.sort((left, right) => compareBy("seconds", left, right) || compareBy("photo_seconds", left, right));
}

function renderVideoInfo(video, data) {
  const metadata = archive.metadata.filter((column) => column.getText(video));
  const fields = [
    ...metadata.map((column) => `${column.title}: ${column.getText(video)}`),
    `${data.width}\u00d7${data.height} ${data.codec}, ${Number(data.fps.toFixed(2))} fps`,
    data.sound ?? (data.is_fast ? "" : "no audio"),
  ];
  getElement("#video-page h1").textContent = video.name;
  getElement("#video-info").replaceChildren(
    fields.filter(Boolean).join(SEPARATOR),
    createElement("small", {}, video.path),
  );
  setMessage(getElement("#video-problems"), video.problems);
  const isSpeakerUnknown = data.tracks.length > 0 && data.tracks.every((track) => track.speaking_time === null);
  setMessage(
    getElement("#speaker-note"),
    isSpeakerUnknown ? `The speaker is unknown, because ${getNoSpeakerReason(data)}.` : "",
  );
}

function getNoSpeakerReason(data) {
  if (data.is_fast) return "this video was indexed with --fast, which ignores audio";
  return data.sound ? "the audio of this video is silent or unreadable" : "this video has no audio";
}

// The player is sticky, so the browser may have left the focused `element` behind it.
function revealBelowPlayer(element) {
  const player = getElement("#player");
  const playerBox = player.getBoundingClientRect();
  const { left, top, bottom } = element.getBoundingClientRect();
  const isCovered = left < playerBox.right && top < playerBox.bottom && bottom > playerBox.top;
  if (isCovered && !player.contains(element)) window.scrollBy(0, top - playerBox.bottom - LANE_HEIGHT);
}
