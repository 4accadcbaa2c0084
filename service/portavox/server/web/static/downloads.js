// Saves the draft as text, subtitles or audio. The server writes the subtitles from the words' times.

import * as api from "./api.js";
import { nameOf } from "./speakers.js";

const MIN_START_GAP_SECONDS = 1e-6;

export async function save(draft, extension, layout) {
  const { lines, names } = draft;
  const content = extension === "wav" ? draft.file
    : extension === "txt" ? text(draft) : await api.subtitles(timedWords(draft), extension, layout);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content]));
  link.download = `${draft.name.replace(/\.[^.]*$/, "") || "transcript"}.${extension}`;
  link.click();
  setTimeout(URL.revokeObjectURL, 60_000, link.href);
  if (draft.lines === lines && draft.names === names && (extension !== "wav" || !draft.isEdited)) draft.unsaved = false;
}

/** Return the text as the API writes it, with a line for each speaker turn. */
function text(draft) {
  const turns = [];
  for (const { words, speaker } of draft.lines.filter(({ words }) => words.length)) {
    const label = speaker ? `[${nameOf(draft, speaker)}] ` : "";
    if (turns.at(-1)?.label !== label) turns.push({ label, words: [] });
    turns.at(-1).words.push(...words.map(({ word }) => word));
  }
  return turns.map(({ label, words }) => `${label}${words.join(" ")}\n`).join("");
}

/** Return the body for /v1/subtitles. Each word gets a distinct start, since a segment names its first word by that. */
function timedWords(draft) {
  let latest = -Infinity;
  const lines = draft.lines.map(({ words, speaker }) => words.filter(({ unsaid }) => !unsaid).map(({ word, start, end }) => {
    latest = Math.max(start, latest + MIN_START_GAP_SECONDS);
    return { word, start: latest, end: Math.max(end, latest), speaker: speaker && nameOf(draft, speaker) };
  }));
  const segments = lines.filter(({ length }) => length).map(([{ start }]) => ({ start }));
  return { words: lines.flat(), segments, duration: draft.duration || undefined };
}
