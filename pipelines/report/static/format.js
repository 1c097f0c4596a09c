// Formatting of numbers, times and timecodes, and small numeric helpers.
"use strict";

const NUMBER_FORMAT = new Intl.NumberFormat("en");
const SEPARATOR = " \u00b7 ";

function computeSum(items, getValue) {
  return items.reduce((total, item) => total + getValue(item), 0);
}

function clamp(value, minimum, maximum) {
  return Math.max(minimum, Math.min(value, maximum));
}

function formatNumber(number) {
  return NUMBER_FORMAT.format(number);
}

function formatCount(count, noun, plural = `${noun}s`) {
  return `${formatNumber(count)} ${count === 1 ? noun : plural}`;
}

function formatPercentage(fraction) {
  return `${100 * fraction}%`;
}

function formatField(value) {
  return String(Math.floor(value)).padStart(2, "0");
}

// Return a position in a video as M:SS or H:MM:SS, with `decimalCount` decimals.
function formatTime(seconds, decimalCount = 0) {
  const [integer, ...fraction] = Math.max(0, seconds).toFixed(decimalCount).split(".");
  const minutes = Math.floor(integer / 60);
  const leadingFields =
    minutes < 60 ? minutes : `${formatNumber(Math.floor(minutes / 60))}:${formatField(minutes % 60)}`;
  return [`${leadingFields}:${formatField(integer % 60)}`, ...fraction].join(".");
}

// Return a length as seconds, or from one minute on as H:MM:SS. Only zero is shown as zero.
function formatDuration(seconds) {
  if (seconds === null) return "unknown";
  if (seconds === 0) return "0 s";
  if (seconds < 0.995) return `${Math.max(seconds, 0.01).toFixed(2)} s`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const minutes = Math.round(seconds) / 60;
  return `${formatNumber(Math.floor(minutes / 60))}:${formatField(minutes % 60)}:${formatField(Math.round(seconds) % 60)}`;
}

// Return the SMPTE timecode at `seconds` in `video`. The playhead needs it for any time, so this repeats the SQL macro
// `timecode_at`, which explains the arithmetic. A test compares the two.
function formatTimecode(video, seconds) {
  const start = video.timecode ?? "00:00:00:00";
  const rate = video.timecode_rate;
  const fps = Math.max(Math.round(rate), 1);
  const dropped = start.includes(";") ? Math.round(rate / 15) : 0;
  const [hh, mm, ss, ff] = start.split(/[:;]/).map(Number);
  const startCount = ((hh * 60 + mm) * 60 + ss) * fps + ff - dropped * (hh * 54 + mm - Math.floor(mm / 10));
  const frameCount = startCount + Math.round(Math.max(seconds, 0) * rate - 0.001);

  const blockFrameCount = 600 * fps - 9 * dropped;
  const minuteCount = Math.floor(Math.max((frameCount % blockFrameCount) - dropped, 0) / (60 * fps - dropped));
  const labelCount = frameCount + dropped * (9 * Math.floor(frameCount / blockFrameCount) + minuteCount);
  const labelSeconds = labelCount / fps;
  const clock = [(labelSeconds / 3600) % 24, (labelSeconds / 60) % 60, labelSeconds % 60].map(formatField).join(":");
  return `${clock}${dropped ? ";" : ":"}${formatField(labelCount % fps)}`;
}

// Return the timecodes of the start and the exclusive end of a track or shot.
function formatInterval(video, { start_time: startTime, end_time: endTime }) {
  return `${formatTimecode(video, startTime)} \u2013 ${formatTimecode(video, endTime)}`;
}

function getDuration(interval) {
  return interval.end_time - interval.start_time;
}

// Return the screen, photo and speaking time of `tracks`. Speaking time is null if no track has one.
function computeTrackTotals(tracks) {
  const livingTracks = tracks.filter((track) => !track.is_still);
  const scoredTracks = livingTracks.filter((track) => track.speaking_time !== null);
  return {
    seconds: computeSum(livingTracks, getDuration),
    photo_seconds: computeSum(tracks, (track) => (track.is_still ? getDuration(track) : 0)),
    speaking_seconds: scoredTracks.length ? computeSum(scoredTracks, (track) => track.speaking_time) : null,
  };
}

// Return, for example, "4.0 s, speaks 3.2 s".
function formatTrackTotals(tracks) {
  const { seconds, photo_seconds: photoSeconds, speaking_seconds: speakingSeconds } = computeTrackTotals(tracks);
  const speech = speakingSeconds === null ? "speaker unknown" : `speaks ${formatDuration(speakingSeconds)}`;
  const parts = [
    seconds && formatDuration(seconds),
    seconds && speakingSeconds !== 0 && speech,
    photoSeconds && `photo ${formatDuration(photoSeconds)}`,
  ];
  return parts.filter(Boolean).join(", ");
}

function formatIdentityName({ identity_id: identityId, name }) {
  return name ?? `Identity ${identityId}`;
}
