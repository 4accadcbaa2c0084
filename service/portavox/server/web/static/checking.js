// Checks the user's text against the audio, by forced alignment.

import * as api from "./api.js";
import { fromScript, alignedWord, middle, tokens } from "./lines.js";
import * as player from "./player.js";

const CONTEXT_WORDS = 8; // on each side of an edit, so that the cut in the audio never touches the edit
const MARGIN_SECONDS = 0.2; // of audio around those words
const DECODER_DEPENDENT_WARNINGS = ["damaged", "other_tracks"]; // with these, the browser may decode other audio than the server

/** Return whether an edit can be checked on a few seconds cut out in the browser, without uploading the whole file. */
export function isQuick(draft) {
  return player.canCut(draft.duration) && !draft.warnings.some(({ code }) => DECODER_DEPENDENT_WARNINGS.includes(code));
}

export async function alignScript(draft, script, request) {
  const reply = await api.align(draft.file, tokens(script), request);
  draft.update({ duration: reply.duration, warnings: reply.warnings ?? draft.warnings });
  const text = { lines: fromScript(script, reply.words, draft.turns), gaps: reply.unscripted };
  if (draft.lines.length) draft.edit(text);
  else draft.update(text);
}

/** Check every line that has changed. One that changes again meanwhile stays unchecked. */
export async function check(draft, request) {
  const { lines, words } = draft;
  const whole = isQuick(draft) ? null : await alignWords(draft.file, 0, words, request);
  for (const run of uncheckedRuns(lines)) {
    const { alignments, gaps } = whole ?? (await alignAround(run, words, request));
    const [from, to] = [words[run.first - 1]?.end ?? -Infinity, words[run.last]?.start ?? Infinity];
    const isInside = (gap) => from < middle(gap) && middle(gap) < to;
    const isCurrent = run.lines.every((line) => draft.lines.includes(line));
    draft.update({
      lines: draft.lines.map((line) => (run.lines.includes(line) ? withAlignments(line, alignments) : line)),
      gaps: isCurrent ? [...draft.gaps.filter((gap) => !isInside(gap)), ...gaps.filter(isInside)] : draft.gaps,
    });
  }
}

/** Return each run of consecutive unchecked lines, with the indices of its first word and of the word after its last. */
function uncheckedRuns(lines) {
  const runs = [];
  let count = 0;
  for (const line of lines) {
    if (line.unchecked && runs.at(-1)?.last !== count) runs.push({ lines: [], first: count });
    count += line.words.length;
    if (line.unchecked) Object.assign(runs.at(-1), { last: count }).lines.push(line);
  }
  return runs;
}

function alignAround({ first, last }, words, request) {
  const [from, to] = [Math.max(first - CONTEXT_WORDS, 0), last + CONTEXT_WORDS];
  const start = from ? Math.max(words[from].start - MARGIN_SECONDS, 0) : 0;
  const end = to < words.length ? words[to - 1].end + MARGIN_SECONDS : Infinity;
  return alignWords(player.cut(start, end), start, words.slice(from, to), request);
}

async function alignWords(file, offset, words, request) {
  if (!words.length) return { alignments: new Map(), gaps: [] };
  const reply = await api.align(file, words.map(({ word }) => word), request);
  const moved = (timed) => ({ ...timed, start: timed.start + offset, end: timed.end + offset });
  const alignments = new Map(words.map((word, index) => [word, moved(reply.words[index])]));
  return { alignments, gaps: reply.unscripted.map(moved) };
}

/**
 * Return the line with its words' aligned times. Only typed words take the alignment's confidence.
 * A line of which no word was found keeps its old times, since the user may hear more than the model does.
 */
function withAlignments(line, alignments) {
  const isFound = line.words.some((word) => alignments.get(word).found);
  const words = line.words.map((word) => {
    const aligned = alignments.get(word);
    const { start, end } = isFound ? aligned : word;
    return { ...(word.typed ? alignedWord(aligned) : word), start, end, unsaid: word.unsaid && !aligned.found };
  });
  return { ...line, words, unchecked: false };
}
