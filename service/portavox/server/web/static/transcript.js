// Draws the transcript. Whatever comes from the server or the user is set as text, never as markup.

import { EMPTY, isCheckable, nameOf, openGaps } from "./document.js";
import { middle, startOf, wordAfter } from "./lines.js";
import { tint } from "./speakers.js";
import { LOW_CONFIDENCE, MEDIUM_CONFIDENCE, showsConfidence, withOffsets } from "./words.js";

const HIGHLIGHT_SECONDS = 0.3; // how long a word stays highlighted after its end

export const box = document.querySelector("#transcript");
let lines = [];
let rows = new Map(); // by a line's id, or by a note (a warning or a gap): { element, line, gaps }
let highlighted = null;

export function clock(seconds) {
  return new Date(1000 * seconds).toISOString().slice(11, 19).replace(/^0(0:0?)?/, "");
}

/**
 * Draw a document. Only changed rows are touched, so that the caret and a phone's keyboard stay where they are.
 * `tooFast(line)` gives the characters a second of a line that is too fast to read.
 */
export function show(doc, placeholder, tooFast) {
  lines = doc.lines;
  box.dataset.empty = placeholder;
  box.lang = doc.options?.translate ? "en" : doc.options?.language || doc.language; // Chinese and Japanese draw some characters differently
  box.classList.toggle("checkable", isCheckable(doc));
  const shown = new Map();
  for (const { line, note, gaps } of inOrder(lines, openGaps(doc), doc.warnings)) {
    if (note) shown.set(note, rows.get(note) ?? { element: noteRow(note) });
    else shown.set(line.id, lineRow(rows.get(line.id), line, gaps));
  }
  const names = lines.map(({ speaker }) => (speaker ? nameOf(doc, speaker) : ""));
  lines.forEach((line, row) => {
    const { element } = shown.get(line.id);
    showName(element.querySelector(".speaker"), line.speaker, names[row] === (names[row - 1] ?? "") ? "" : names[row] || "No speaker");
    showSpeed(element.querySelector(".fast"), tooFast(line));
  });
  for (const [key, { element }] of rows) if (!shown.has(key)) element.remove();
  rows = shown;
  let next = box.firstChild;
  for (const { element } of rows.values()) {
    if (element === next) next = next.nextSibling;
    else box.insertBefore(element, next);
  }
  // The transcript is one tab stop, and the arrow keys move between its lines.
  if (lines.length && !box.querySelector('p[tabindex="0"]')) paragraphOf(lines[0]).tabIndex = 0;
}

export function clear() {
  show(EMPTY, "");
}

export function paragraphOf(line) {
  return rows.get(line.id).element.querySelector("p");
}

/** Return what the row that contains `node` shows: { line } or { note }. */
export function shownAt(node) {
  const [key, row] = [...rows].find(([, { element }]) => element.contains(node)) ?? [];
  return row?.line ? { line: row.line } : { note: key };
}

/** Highlight the word at this time. The view follows it, unless the reader has scrolled away from the last one. */
export function highlight(seconds, { playing, jumped }) {
  const hasBegun = ({ start, end }) => end > start && start <= seconds + 0.005; // browsers round the position
  const line = lines.findLast(({ words }) => words.some(hasBegun));
  const index = line?.words.findLastIndex(hasBegun);
  const isHighlighted = line && (playing || seconds > 0) && seconds < line.words[index].end + HIGHLIGHT_SECONDS;
  const span = isHighlighted ? paragraphOf(line).children[index] : null;
  if (span !== highlighted) highlighted?.removeAttribute("aria-current");
  if (!span || span.ariaCurrent) return;
  span.ariaCurrent = "true";
  if (!isInView(span) && (jumped || (playing && (!highlighted?.isConnected || isInView(highlighted))))) {
    box.scrollTop = span.offsetTop - box.clientHeight / 3;
  }
  highlighted = span;
}

function isInView({ offsetTop, offsetHeight }) {
  return offsetTop >= box.scrollTop && offsetTop + offsetHeight <= box.scrollTop + box.clientHeight;
}

/** Yield the rows in order. Warnings with no time come first, and any other note follows the line that it falls in. */
function* inOrder(lines, gaps, warnings) {
  const timeOf = (note) => (note.message ? (note.start ?? -1) : middle(note));
  const notes = [...warnings, ...gaps].sort((one, other) => timeOf(one) - timeOf(other));
  const takeBefore = (line) => notes.splice(0, notes.findLastIndex((note) => !line || timeOf(note) < line.start) + 1);
  const early = takeBefore(lines[0]);
  yield* early.map((note) => ({ note }));
  for (const [index, line] of lines.entries()) {
    const own = takeBefore(lines[index + 1]);
    yield { line, gaps: [...early.splice(0), ...own].filter((note) => !note.message) };
    yield* own.map((note) => ({ note }));
  }
}

function lineRow(row, line, gaps) {
  if (row?.line === line && row.gaps.length === gaps.length && gaps.every((gap) => row.gaps.includes(gap))) return row;
  const element = row?.element ?? fromTemplate("#line");
  element.querySelector("time").textContent = clock(startOf(line));
  const paragraph = element.querySelector("p");
  const spans = line.words.map(wordSpan);
  for (const gap of gaps) {
    const next = wordAfter(line, gap);
    (spans[next] ?? spans.at(-1))?.classList.add(spans[next] ? "gap-before" : "gap-after");
  }
  const offsets = withOffsets(line);
  const spaceBefore = (index) => line.text.slice(offsets[index - 1]?.to, offsets[index]?.from);
  paragraph.replaceChildren(...[spaceBefore(0), ...spans.flatMap((span, index) => [span, spaceBefore(index + 1)])].filter(Boolean));
  element.classList.toggle("starts-paragraph", Boolean(line.startsParagraph));
  return { element, line, gaps };
}

function showName(heading, speaker, name) {
  if (heading.textContent === name && heading.dataset.speaker === String(speaker)) return;
  heading.textContent = name;
  heading.dataset.speaker = speaker;
  tint(heading, speaker);
}

function showSpeed(badge, charactersPerSecond) {
  const text = charactersPerSecond ? `${Math.ceil(charactersPerSecond)}/s` : "";
  if (badge.textContent === text) return;
  const title = `Too fast to read as a subtitle: ${Math.ceil(charactersPerSecond)} characters a second`;
  Object.assign(badge, { textContent: text, title, ariaLabel: title });
}

function wordSpan(word) {
  const [mark, title] = markOf(word);
  return Object.assign(document.createElement("span"), { textContent: word.word, className: `word ${mark}`, title });
}

/** Return a word's class and its tooltip. */
function markOf(word) {
  const { confidence, unsaid, accepted, interim } = word;
  if (interim) return ["interim", "May still change"];
  if (unsaid) return ["unsaid", "Not said, so left out of subtitles"];
  if (confidence === null) return ["unchecked", "Not checked"];
  if (!showsConfidence(word)) return ["", accepted ? "Accepted" : "Sounds like what was said"];
  return [confidence < LOW_CONFIDENCE ? "doubtful" : confidence < MEDIUM_CONFIDENCE ? "unsure" : "", `Confidence ${Math.round(100 * confidence)}%`];
}

function noteRow({ start, message, text }) {
  const element = fromTemplate(message ? "#warning" : "#gap");
  element.querySelector(message ? "span" : "q").textContent = message ?? text;
  const button = element.querySelector(".listen");
  if (start === undefined) button.replaceWith(document.createElement("i"));
  else Object.assign(button, { textContent: clock(start), ariaLabel: `Play from ${clock(start)}` });
  return element;
}

function fromTemplate(selector) {
  return document.querySelector(selector).content.firstElementChild.cloneNode(true);
}
