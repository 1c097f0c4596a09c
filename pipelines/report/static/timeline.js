// The timeline: one lane each for the time ruler, the shots and every person.
"use strict";

const LANE_HEIGHT = 30; // CSS pixels, as in report.css.
const BAR_HEIGHT = 22;
const LABEL_MARGIN = 4;
const LABEL_BASELINE = 19;
const MIN_TICK_SPACING = 70;
const MIN_DRAG_DISTANCE = 4;
const TICK_INTERVALS_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400];
const MIN_VISIBLE_SECONDS = 1;
const INITIAL_PERSON_LANES = 12;
const PAN_FRACTIONS_BY_KEY = { ArrowLeft: -0.25, ArrowDown: -0.25, ArrowRight: 0.25, ArrowUp: 0.25 };
const LANE_COLOR_NAMES = ["on-screen", "speaking", "photo", "border", "muted", "text"];

class Timeline {
  #element = getElement("#timeline");
  #zoomSlider = getElement("#zoom");
  #panSlider = getElement("#pan");
  #video = null;
  #time = 0;
  #visible = { start: 0, seconds: 1 };

  // `onSeek` receives the time of a click.
  constructor(onSeek) {
    this.onSeek = onSeek;
    this.lanes = new PagedList({
      container: this.#element,
      body: getElement("#lanes"),
      pageSize: 50,
      createItem: ({ label, draw }) =>
        createElement("div", { className: "lane" }, label, createElement("canvas", { draw })),
      onExtend: (laneCount) => updateRoute({ lanes: laneCount }),
    });
    this.#zoomSlider.addEventListener("input", () => {
      updateRoute({ zoom: this.#zoomSlider.valueAsNumber });
      this.#applyZoom();
    });
    this.#panSlider.addEventListener("input", () => this.#panTo(this.#panSlider.valueAsNumber));
    this.#panSlider.addEventListener("keydown", (event) => {
      if (!(event.key in PAN_FRACTIONS_BY_KEY) || event.altKey) return;
      event.preventDefault();
      this.#panTo(this.#visible.start + PAN_FRACTIONS_BY_KEY[event.key] * this.#visible.seconds);
    });
    this.#element.addEventListener("pointerdown", (event) => this.#handlePointerDown(event));
    this.#element.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    new ResizeObserver(() => this.#drawLanes()).observe(this.#element);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#drawLanes());
  }

  // Each of `personLanes` has a `label` element and `tracks`.
  open(video, shots, personLanes, time) {
    this.#video = video;
    this.#time = time;
    const lanes = [
      { label: createElement("span", { className: "muted" }, "Time"), draw: drawRuler },
      {
        label: createElement("span", { className: "muted" }, "Shots"),
        draw: (painter) => drawShots(painter, video, shots),
      },
      ...personLanes.map(({ label, tracks }) => ({
        label,
        draw: (painter) => tracks.forEach((track) => drawTrack(painter, track)),
      })),
    ];
    this.lanes.setItems(lanes, getCountParameter("lanes") ?? INITIAL_PERSON_LANES + 2);
    this.#zoomSlider.max = Math.max(1, Math.ceil(Math.log2(video.duration / MIN_VISIBLE_SECONDS)));
    this.#zoomSlider.value = Number(getParameter("zoom")) || 0;
    this.#visible = { start: 0, seconds: video.duration };
    this.#applyZoom();
  }

  // The view follows a seek, and a playhead that runs out of it. It stays where the user has panned it.
  movePlayhead(time, isSeek) {
    const shouldFollow = isSeek || this.#isVisible(this.#time);
    this.#time = time;
    if (shouldFollow && !this.#isVisible(time)) this.#panTo(isSeek ? time - this.#visible.seconds / 2 : time);
    else this.#drawPlayhead();
  }

  #isVisible(time) {
    const offset = time - this.#visible.start;
    return -TIME_TOLERANCE_SECONDS <= offset && offset <= this.#visible.seconds;
  }

  // Zoom around the playhead if it is visible, and otherwise around the center.
  #applyZoom() {
    const { start, seconds } = this.#visible;
    const centerTime = this.#isVisible(this.#time) ? this.#time : start + seconds / 2;
    this.#visible.seconds = this.#video.duration / 2 ** this.#zoomSlider.valueAsNumber;
    this.#panSlider.max = this.#video.duration - this.#visible.seconds;
    this.#panSlider.parentElement.hidden = this.#zoomSlider.valueAsNumber === 0;
    this.#panTo(centerTime - this.#visible.seconds / 2);
  }

  #panTo(start) {
    this.#visible.start = clamp(start, 0, this.#video.duration - this.#visible.seconds);
    this.#panSlider.value = this.#visible.start;
    this.#panSlider.ariaValueText = formatTime(this.#visible.start, 1);
    this.#drawLanes();
  }

  // A drag pans, and a click seeks.
  #handlePointerDown({ target: canvas, clientX: startX, pointerId, button }) {
    if (!canvas.matches("canvas") || button !== 0) return;
    const { left, width } = canvas.getBoundingClientRect();
    const { start, seconds } = this.#visible;
    let isDragging = false;
    canvas.setPointerCapture(pointerId);
    canvas.onpointermove = ({ clientX }) => {
      isDragging ||= seconds < this.#video.duration && Math.abs(clientX - startX) > MIN_DRAG_DISTANCE;
      if (isDragging) this.#panTo(start - ((clientX - startX) / width) * seconds);
    };
    canvas.onpointerup = ({ clientX }) => {
      if (!isDragging) this.onSeek(start + ((clientX - left) / width) * seconds);
    };
    canvas.onlostpointercapture = () => (canvas.onpointermove = canvas.onpointerup = null);
  }

  #handleWheel(event) {
    const distance = event.deltaX || (event.shiftKey ? event.deltaY : 0);
    const isVertical = !event.shiftKey && Math.abs(event.deltaY) > Math.abs(event.deltaX);
    if (isVertical || this.#zoomSlider.valueAsNumber === 0) return;
    event.preventDefault();
    this.#panTo(this.#visible.start + (distance / getElement("#playhead-area").clientWidth) * this.#visible.seconds);
  }

  #drawLanes() {
    const width = getElement("#playhead-area").clientWidth;
    if (!width || !this.#video) return;
    const style = getComputedStyle(this.#element);
    const colors = Object.fromEntries(LANE_COLOR_NAMES.map((name) => [name, style.getPropertyValue(`--${name}`)]));
    for (const canvas of this.#element.querySelectorAll("canvas")) {
      canvas.draw(new LanePainter(canvas, width, colors, this.#visible));
    }
    this.#drawPlayhead();
  }

  #drawPlayhead() {
    const playhead = getElement("#playhead");
    const fraction = (this.#time - this.#visible.start) / this.#visible.seconds;
    playhead.hidden = !this.#isVisible(this.#time);
    playhead.style.setProperty("--position", formatPercentage(fraction));
    playhead.firstElementChild.textContent = formatTime(this.#time, 2);
  }
}

// Clears a lane's canvas, and draws on it with times in seconds as horizontal coordinates.
class LanePainter {
  // `visible` has the `start` and the `seconds` of the interval that the lane shows.
  constructor(canvas, width, colors, visible) {
    Object.assign(this, { width, colors, visible });
    canvas.width = width * devicePixelRatio;
    canvas.height = LANE_HEIGHT * devicePixelRatio;
    this.context = canvas.getContext("2d");
    this.context.scale(devicePixelRatio, devicePixelRatio);
    this.context.font = "12px system-ui, sans-serif";
  }

  getX(time) {
    return ((time - this.visible.start) / this.visible.seconds) * this.width;
  }

  isVisible({ start_time: startTime, end_time: endTime }) {
    return this.getX(endTime) >= 0 && this.getX(startTime) <= this.width;
  }

  drawBar(startTime, endTime, colorName) {
    const x = this.getX(startTime);
    this.context.fillStyle = this.colors[colorName];
    this.context.fillRect(x, (LANE_HEIGHT - BAR_HEIGHT) / 2, Math.max(this.getX(endTime) - x, 1), BAR_HEIGHT);
  }

  // Draw the first of `labels` that fits in the visible part of an interval.
  drawLabel(startTime, endTime, labels, colorName) {
    const x = Math.max(this.getX(startTime), 0) + LABEL_MARGIN;
    const maxWidth = Math.min(this.getX(endTime), this.width) - x;
    const label = maxWidth > 0 && labels.find((text) => this.context.measureText(text).width < maxWidth);
    this.context.fillStyle = this.colors[colorName];
    if (label) this.context.fillText(label, x, LABEL_BASELINE);
  }
}

function drawRuler(painter) {
  const { start, seconds } = painter.visible;
  const minInterval = (MIN_TICK_SPACING / painter.width) * seconds;
  const interval = TICK_INTERVALS_SECONDS.find((candidate) => candidate >= minInterval) ?? Math.ceil(minInterval);
  for (let index = Math.ceil(start / interval); index * interval < start + seconds; index++) {
    const time = index * interval;
    painter.drawBar(time, time, "muted");
    painter.drawLabel(time, time + interval, [formatTime(time, interval < 1 ? 1 : 0)], "muted");
  }
}

// Draw the shots in alternating colors, each with its number and timecode where they fit.
function drawShots(painter, video, shots) {
  for (const shot of shots.filter((candidate) => painter.isVisible(candidate))) {
    painter.drawBar(shot.start_time, shot.end_time, shot.shot_id % 2 ? "photo" : "border");
    const labels = [`${shot.shot_id}${SEPARATOR}${formatTimecode(video, shot.start_time)}`, String(shot.shot_id)];
    painter.drawLabel(shot.start_time, shot.end_time, labels, "text");
  }
}

// Draw `track`, and over it the intervals in which it is speaking.
function drawTrack(painter, track) {
  if (!painter.isVisible(track)) return;
  painter.drawBar(track.start_time, track.end_time, track.is_still ? "photo" : "on-screen");
  const lastIndex = countBoxes(track.boxes) - 1;
  let speechStart = null;
  for (let index = 0; index <= lastIndex; index++) {
    const box = getBox(track.boxes, index);
    if (box.isSpeaking) speechStart ??= box.time;
    if (speechStart !== null && (index === lastIndex || !box.isSpeaking)) {
      painter.drawBar(speechStart, box.isSpeaking ? track.end_time : box.time, "speaking");
      speechStart = null;
    }
  }
}
