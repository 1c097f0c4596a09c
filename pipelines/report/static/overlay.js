// Face boxes: decoding them from a video's data file, and drawing them over the player.
"use strict";

const VALUES_PER_BOX = 6;
const TIME_TOLERANCE_SECONDS = 0.002; // The player's frame times are rounded.

// `values` is a track's flat list of boxes, as `_sample_boxes` in video_data.py writes it.
function getBox(values, boxIndex) {
  const offset = boxIndex * VALUES_PER_BOX;
  const [, x, y, width, height, isSpeaking] = values.slice(offset, offset + VALUES_PER_BOX);
  return { time: getBoxSeconds(values, boxIndex), x, y, width, height, isSpeaking: Boolean(isSpeaking) };
}

// Each box starts with its time in milliseconds.
function getBoxSeconds(values, boxIndex) {
  return values[boxIndex * VALUES_PER_BOX] / 1000;
}

function countBoxes(values) {
  return values.length / VALUES_PER_BOX;
}

// Return a track's box at `time`, interpolated linearly between its stored boxes.
function interpolateBox(values, time) {
  const lastIndex = countBoxes(values) - 1;
  let index = 0;
  while (index < lastIndex && getBoxSeconds(values, index + 1) <= time) index++;
  const previous = getBox(values, index);
  const next = getBox(values, Math.min(index + 1, lastIndex));
  const fraction = next.time > previous.time ? Math.max(0, (time - previous.time) / (next.time - previous.time)) : 0;

  const box = { isSpeaking: previous.isSpeaking };
  for (const field of ["x", "y", "width", "height"]) {
    box[field] = previous[field] + fraction * (next[field] - previous[field]);
  }
  return box;
}

function isTrackVisible(track, time) {
  return track.start_time <= time + TIME_TOLERANCE_SECONDS && time + TIME_TOLERANCE_SECONDS < track.end_time;
}

// Draw the faces at `time`. The boxes are elements, so their labels have the same size at any video resolution.
// Each of `tracks` has its `boxes`, a `label` and a `shortLabel`. `width` and `height` are those of the frame.
function drawOverlay({ tracks, width, height }, time) {
  const createBox = (track) => {
    const box = interpolateBox(track.boxes, time);
    const labels = [track.label, track.shortLabel].map((text) => createElement("span", {}, text));
    const element = createElement("div", { className: box.isSpeaking ? "box is-speaking" : "box" }, ...labels);
    Object.assign(element.style, {
      left: formatPercentage(box.x / width),
      top: formatPercentage(box.y / height),
      width: formatPercentage(box.width / width),
      height: formatPercentage(box.height / height),
    });
    return element;
  };
  const visibleTracks = tracks.filter((track) => isTrackVisible(track, time) && track.boxes.length);
  getElement("#boxes").replaceChildren(...visibleTracks.map(createBox));
  positionLabels(getElement("#boxes"));
}

// Keep one label of each box, where it covers the least of the other labels and boxes. A tie goes to the long label.
function positionLabels(container) {
  const frame = container.getBoundingClientRect();
  // All measurements precede all changes, so that the browser computes the layout once.
  const boxes = [...container.children].map((element) => {
    const bounds = element.getBoundingClientRect();
    const candidates = [...element.children].flatMap((label) => listLabelPositions(label, bounds, frame));
    return { element, bounds, candidates };
  });
  const obstacles = boxes.map((box) => box.bounds);
  for (const { element, bounds, candidates } of boxes) {
    const overlaps = candidates.map(({ area }) => computeSum(obstacles, (other) => computeOverlap(area, other)));
    const { label, area } = candidates[overlaps.indexOf(Math.min(...overlaps))];
    obstacles.push(area);
    label.style.translate = `${area.x - bounds.x}px ${area.y - bounds.y}px`;
    element.replaceChildren(label);
  }
}

// Return the areas for `label` above and below the box with `bounds`, moved into `frame`.
function listLabelPositions(label, bounds, frame) {
  const { width, height } = label.getBoundingClientRect();
  const moveIntoFrame = (x, y) =>
    new DOMRect(clamp(x, frame.left, frame.right - width), clamp(y, frame.top, frame.bottom - height), width, height);
  return [bounds.top - height, bounds.bottom].flatMap((y) =>
    [bounds.left, bounds.right - width].map((x) => ({ label, area: moveIntoFrame(x, y) })),
  );
}

// Return the area of the intersection of two rectangles, in whole pixels.
function computeOverlap(first, second) {
  const width = Math.min(first.right, second.right) - Math.max(first.left, second.left);
  const height = Math.min(first.bottom, second.bottom) - Math.max(first.top, second.top);
  return Math.max(0, Math.floor(width)) * Math.max(0, Math.floor(height));
}
