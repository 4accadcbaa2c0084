// Files of the draft as it stands. The server writes the subtitles, from the words' times alone.

import * as api from "./api.js";
import { nameOf } from "./speakers.js";

const INSTANT = 1e-6; // seconds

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

/** As the API's: a line for each turn. */
function text(draft) {
  const turns = [];
  for (const { words, speaker } of draft.lines.filter(({ words }) => words.length)) {
    const label = speaker ? `[${nameOf(draft, speaker)}] ` : "";
    if (turns.at(-1)?.label !== label) turns.push({ label, words: [] });
    turns.at(-1).words.push(...words.map(({ word }) => word));
  }
  return turns.map(({ label, words }) => `${label}${words.join(" ")}\n`).join("");
}

/** A line begins a cue at the word with its start, so no two words may share one. */
function timedWords(draft) {
  let latest = -Infinity;
  const lines = draft.lines.map(({ words, speaker }) => words.filter(({ unsaid }) => !unsaid).map(({ word, start, end }) => {
    latest = Math.max(start, latest + INSTANT);
    return { word, start: latest, end: Math.max(end, latest), speaker: speaker && nameOf(draft, speaker) };
  }));
  const segments = lines.filter(({ length }) => length).map(([{ start }]) => ({ start }));
  return { words: lines.flat(), segments, duration: draft.duration || undefined };
}
