// Interpretation of text: normalization for searches, and the dates and numbers in metadata, which is stored as text.
"use strict";

const MIN_PARSED_FRACTION = 0.7; // Of a column's distinct values. The rest, such as "unknown", sort last.
const MONTH_NAMES = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const CENTURY_PIVOT = 50; // A two-digit year below this is in the 2000s.
const DATE_PATTERNS = [
  /^(?<year>\d{4})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)/,
  /^(?<year>(19|20)\d\d)(?<month>\d\d)(?<day>\d\d)/,
  /^(?<first>\d\d?)[-/.] ?(?<second>\d\d?)[-/.] ?(?<year>\d{4}|\d\d)/,
  /^(?<day>\d\d?)(st|nd|rd|th|\.)?[ -](?<monthName>[a-z]{3})[a-z]*\.?,?[ -](?<year>\d{4}|\d\d)/,
  /^(?<monthName>[a-z]{3})[a-z]*\.? (?<day>\d\d?)(st|nd|rd|th)?,? (?<year>\d{4})/,
];
const WEEKDAY_PATTERN = /^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? /;
const CLOCK_PATTERN =
  /^(?<hours>\d+)[:.](?<minutes>\d\d)(:(?<seconds>\d\d(\.\d+)?))? ?(?<period>[ap]m)?(z| ?utc| ?[+-]\d\d(:?\d\d)?)?$/;

// Remove accents and case, and unify apostrophes. It can be applied to a text or to each character in turn.
function normalizeText(text) {
  const unified = text.replace(/[\u2018\u2019\u201b\u02bb\u02bc\u2032\u00b4`]/g, "'");
  return unified.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replaceAll("\u03c2", "\u03c3");
}

// Return the seconds in H:MM or H:MM:SS, or NaN. A time zone is ignored.
function parseClock(text) {
  const fields = CLOCK_PATTERN.exec(text.toLowerCase())?.groups;
  if (!fields) return NaN;
  const hours = fields.period ? (fields.hours % 12) + (fields.period === "pm" ? 12 : 0) : Number(fields.hours);
  return hours * 3600 + fields.minutes * 60 + Number(fields.seconds ?? 0);
}

// Return the milliseconds since 1970 of a date with an optional time, or NaN. `isDayFirst` decides 04/05/2025.
function parseDate(text, isDayFirst) {
  const dateText = text.toLowerCase().replace(WEEKDAY_PATTERN, "");
  const match = DATE_PATTERNS.map((pattern) => pattern.exec(dateText)).find(Boolean);
  if (!match) return NaN;
  const { first, second, monthName, ...fields } = match.groups;
  const [day, month] = first ? (isDayFirst ? [first, second] : [second, first]) : [fields.day, fields.month];
  const monthIndex = monthName ? MONTH_NAMES.indexOf(monthName) : month - 1;
  const century = fields.year.length > 2 ? 0 : fields.year < CENTURY_PIVOT ? 2000 : 1900;
  const date = new Date(Date.UTC(century + Number(fields.year), monthIndex, day));
  if (date.getUTCMonth() !== monthIndex) return NaN;
  const clockText = dateText.slice(match[0].length).replace(/^[t, ]+/, "");
  return date.getTime() + (clockText ? 1000 * parseClock(clockText) : 0);
}

// Return the value of a number such as -1,200.5, 12 % or $5, or NaN. With `hasDecimalComma`, that is -1.200,5.
function parseNumber(text, hasDecimalComma) {
  const digits = text.replace(/[\p{Sc}%\s]/gu, "").replace("\u2212", "-");
  const standard = hasDecimalComma ? digits.replace(/[.,]/g, (mark) => (mark === "." ? "," : ".")) : digits;
  const isNumber = /^[+-]?(\d+|\d{1,3}(,\d{3})+|(?=\.))(\.\d+)?(e[+-]?\d+)?$/i.test(standard);
  return isNumber ? Number(standard.replaceAll(",", "")) : NaN;
}

// Return the `type` of a column of `texts`, and for dates and numbers a function `parse`, which returns NaN on failure.
function inferColumnType(texts) {
  const candidates = [
    { type: "date", parse: (text) => parseDate(text, true) },
    { type: "date", parse: (text) => parseDate(text, false) },
    { type: "number", parse: (text) => parseNumber(text, false) },
    { type: "number", parse: (text) => parseNumber(text, true) },
    { type: "number", parse: parseClock },
  ];
  // A text without a digit, such as "unknown", is a missing value in a column that has dates or numbers.
  const distinctTexts = [...new Set(texts)].filter(Boolean);
  const digitTexts = distinctTexts.filter((text) => /\d/.test(text));
  const filledCount = computeSum(texts, Boolean);
  if (2 * computeSum(texts, (text) => /\d/.test(text)) < filledCount) return { type: "text" };

  let best = { type: "text", parsedCount: MIN_PARSED_FRACTION * digitTexts.length };
  for (const candidate of candidates) {
    if (best.parsedCount === digitTexts.length) break;
    const parsedCount = computeSum(digitTexts, (text) => !Number.isNaN(candidate.parse(text)));
    if (parsedCount > best.parsedCount) best = { ...candidate, parsedCount };
  }
  return best;
}
