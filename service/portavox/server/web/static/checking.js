// Holding the user's words to the audio, by alignment.

import * as api from "./api.js";
import { fromScript, judged, middle, tokens } from "./lines.js";
import * as player from "./player.js";

const CONTEXT = 8; // words on each side of a change, so that a cut in the sound never touches it
const MARGIN = 0.2; // seconds
const OTHER_CLOCK = ["damaged", "other_tracks"]; // the browser may then not hear what the server did

/** Whether a change can be checked on a few seconds cut out here, and not on the whole file. */
export function isQuick(draft) {
  return player.canCut(draft.duration) && !draft.warnings.some(({ code }) => OTHER_CLOCK.includes(code));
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
  const whole = isQuick(draft) ? null : await hear(draft.file, 0, words, request);
  for (const run of uncheckedRuns(lines)) {
    const { verdicts, gaps } = whole ?? (await hearAround(run, words, request));
    const [from, to] = [words[run.first - 1]?.end ?? -Infinity, words[run.last]?.start ?? Infinity];
    const isInside = (gap) => from < middle(gap) && middle(gap) < to;
    const isCurrent = run.lines.every((line) => draft.lines.includes(line));
    draft.update({
      lines: draft.lines.map((line) => (run.lines.includes(line) ? settled(line, verdicts) : line)),
      gaps: isCurrent ? [...draft.gaps.filter((gap) => !isInside(gap)), ...gaps.filter(isInside)] : draft.gaps,
    });
  }
}

/** Neighbouring unchecked lines, with the number of their first word and of the one after their last. */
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

function hearAround({ first, last }, words, request) {
  const [from, to] = [Math.max(first - CONTEXT, 0), last + CONTEXT];
  const start = from ? Math.max(words[from].start - MARGIN, 0) : 0;
  const end = to < words.length ? words[to - 1].end + MARGIN : Infinity;
  return hear(player.cut(start, end), start, words.slice(from, to), request);
}

async function hear(file, offset, words, request) {
  if (!words.length) return { verdicts: new Map(), gaps: [] };
  const reply = await api.align(file, words.map(({ word }) => word), request);
  const moved = (timed) => ({ ...timed, start: timed.start + offset, end: timed.end + offset });
  const verdicts = new Map(words.map((word, index) => [word, moved(reply.words[index])]));
  return { verdicts, gaps: reply.unscripted.map(moved) };
}

/**
 * The model's own words keep their confidence, so that a check marks nothing but the user's.
 * A line of which nothing was found keeps its times: the user may hear more than the model.
 */
function settled(line, verdicts) {
  const isFound = line.words.some((word) => verdicts.get(word).found);
  const words = line.words.map((word) => {
    const verdict = verdicts.get(word);
    const { start, end } = isFound ? verdict : word;
    return { ...(word.typed ? judged(verdict) : word), start, end, unsaid: word.unsaid && !verdict.found };
  });
  return { ...line, words, unchecked: false };
}
