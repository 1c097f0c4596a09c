// Phrase search in captions. It ignores case, accents, punctuation and the boundaries between cues.
//
// A transcript has a `source` and `cues`. Each cue is [start time, end time, text].
"use strict";

const MAX_PHRASE_GAP_SECONDS = 10; // Between two cues.
const MAX_SEARCH_RESULTS = 1000;
const CONCURRENT_CAPTION_FILES = 8;
const MAX_CACHED_CAPTION_CHARACTERS = 100_000_000; // Later files are loaded again for each search.
const UNSPACED_SCRIPT_PATTERN = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]/u;

const captionCache = { transcriptsByFile: new Map(), characterCount: 0 };

// Punctuation other than apostrophes becomes a space, as does ">", which marks a change of voice.
function normalizeCaption(text) {
  return normalizeText(text).replace(/(?!')[\p{P}\s>]/gu, " ");
}

// Return a pattern that finds `query` in normalized text, or null if it has nothing to find.
function compilePhrase(query) {
  const toPattern = (character) => {
    if (character === " ") return "[ ']* [ ']*"; // An apostrophe next to a space is a quotation mark.
    const literal = `\\u{${character.codePointAt(0).toString(16)}}`;
    return UNSPACED_SCRIPT_PATTERN.test(character) ? `${literal} *` : literal;
  };
  const phrase = normalizeCaption(query).trim().replace(/ +/g, " ");
  return phrase ? new RegExp([...phrase].map(toPattern).join(""), "gu") : null;
}

// Add the normalized `text` of all cues to `transcript`, and the `offsets` at which each cue starts in it.
function indexTranscript(transcript) {
  if (transcript.offsets) return transcript;
  const texts = transcript.cues.map(([, endTime, text], index) => {
    const gapSeconds = (transcript.cues[index + 1]?.[0] ?? Infinity) - endTime;
    return normalizeCaption(text) + (gapSeconds > MAX_PHRASE_GAP_SECONDS ? "\n" : " ");
  });
  let length = 0;
  const offsets = texts.map((text) => (length += text.length) - text.length);
  return Object.assign(transcript, { text: texts.join(""), offsets });
}

// Return a cue for each match of `pattern`. The cue of a match that spans several has their joined text.
function findPhrase(transcript, pattern) {
  const { cues, text, offsets } = indexTranscript(transcript);
  const ranges = [];
  let index = 0;
  const advanceTo = (offset) => {
    while (offsets[index + 1] <= offset) index++;
    return index;
  };
  for (const match of text.matchAll(pattern)) {
    const first = advanceTo(match.index);
    const last = advanceTo(match.index + match[0].trimEnd().length - 1);
    if (ranges.at(-1)?.first === first) ranges.at(-1).last = last;
    else ranges.push({ first, last });
  }
  return ranges.map(({ first, last }) => {
    const texts = cues.slice(first, last + 1).map(([, , cueText]) => cueText);
    return [cues[first][0], cues[last][1], texts.join(" ")];
  });
}

// Return `text` as strings, and as <mark> elements where `pattern` matches.
function highlightPhrase(text, pattern) {
  const characters = [...text];
  const normalizedCharacters = characters.map(normalizeCaption);
  const sourceIndices = normalizedCharacters.flatMap((normalized, index) => Array(normalized.length).fill(index));
  const nodes = [];
  let end = 0;
  for (const match of normalizedCharacters.join("").matchAll(pattern)) {
    const start = Math.max(sourceIndices[match.index], end);
    nodes.push(characters.slice(end, start).join(""));
    end = sourceIndices[match.index + match[0].length] ?? characters.length;
    nodes.push(createElement("mark", {}, characters.slice(start, end).join("")));
  }
  return [...nodes, characters.slice(end).join("")];
}

// Resolve to the transcripts in a caption file, each with its `video`.
async function loadTranscripts(fileName) {
  if (captionCache.transcriptsByFile.has(fileName)) return captionCache.transcriptsByFile.get(fileName);
  const transcripts = Object.entries(await fetchData(fileName)).flatMap(([videoId, videoTranscripts]) => {
    const context = { video: archive.videosById.get(videoId), hasAlternatives: videoTranscripts.length > 1 };
    return videoTranscripts.map((transcript) => indexTranscript({ ...transcript, ...context }));
  });
  if (captionCache.characterCount < MAX_CACHED_CAPTION_CHARACTERS && !captionCache.transcriptsByFile.has(fileName)) {
    captionCache.characterCount += computeSum(transcripts, (transcript) => transcript.text.length);
    captionCache.transcriptsByFile.set(fileName, transcripts);
  }
  return transcripts;
}

// Search all videos. Resolve to the first `results`, the `matchCount` of all, and the `errors` of unreadable files.
// `onProgress` receives the fraction of files that are done.
async function searchArchive(pattern, signal, onProgress) {
  const fileNames = archive.caption_files;
  const search = { results: [], matchCount: 0, errors: [] };
  for (let start = 0; start < fileNames.length && !signal.aborted; start += CONCURRENT_CAPTION_FILES) {
    onProgress(start / fileNames.length);
    const batch = fileNames.slice(start, start + CONCURRENT_CAPTION_FILES);
    for (const { value: transcripts = [], reason } of await Promise.allSettled(batch.map(loadTranscripts))) {
      if (reason) search.errors.push(reason);
      for (const transcript of transcripts) {
        const cues = findPhrase(transcript, pattern);
        search.matchCount += cues.length;
        search.results.push(...cues.slice(0, MAX_SEARCH_RESULTS).map((cue) => ({ transcript, cue })));
      }
    }
    search.results.sort((left, right) => left.transcript.video.index - right.transcript.video.index);
    search.results.splice(MAX_SEARCH_RESULTS);
  }
  return search;
}
