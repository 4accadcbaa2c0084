// Lines of timed words, and how their times survive an edit. A line is never changed: an edit makes another.
//
// line: { id, text, words, start, end, speaker, unchecked }; `start` and `end` stay if its words are deleted, to time new ones
// word: { word, start, end, confidence, typed, unsaid }; `confidence` is null until the word has been aligned

export const LOW_CONFIDENCE = 0.5; // confidences below these are shaded
export const MEDIUM_CONFIDENCE = 0.9;
export const WORD = /[^\s\x1c-\x1f\x85]+/g; // the server also treats these control characters as white space
const SILENT_PUNCTUATION = /^[\p{P}--[&%#@]]+|[\p{P}--[&%#@]]+$/gv; // at a word's ends, except marks that are read aloud
const SENTENCE_END = /(?<!^\p{Lu}\p{Ll}{0,3})[.?!…]$/u; // but not "Dr."
const MAX_UNALIGNED_WORDS = 5; // a longer run of a script's words that were not found is left out of subtitles, as in the API
const LINE_BREAK_PAUSE_SECONDS = 0.7; // a pause this long starts a new line

let lastId = 0;

export function tokens(text) {
  return text.match(WORD) ?? [];
}

export function unpunctuated(word) {
  return word.replace(SILENT_PUNCTUATION, "");
}

/** Return a word in lower case and without punctuation. For a lone dash that is the empty string. */
function bare(word) {
  return unpunctuated(word.normalize("NFKC").toLowerCase().replaceAll("’", "'"));
}

/** Return whether a word should be reviewed. A script's unspoken words should not, since they have no audio. */
export function isLowConfidence({ confidence, unsaid }) {
  return confidence !== null && confidence < LOW_CONFIDENCE && !unsaid;
}

export function isUnsupported(word) {
  return Boolean(word.typed) && isLowConfidence(word);
}

export function startOf(line) {
  return line.words[0]?.start ?? line.start;
}

export function middle({ start, end }) {
  return (start + end) / 2;
}

/** Return the index of the line's first word after a span of time, or the number of words if there is none. */
export function wordAfter({ words }, stretch) {
  return words.findLastIndex(({ start }) => start < middle(stretch)) + 1;
}

export function lineOf(words) {
  const text = words.map(({ word }) => word).join(" ");
  return { id: ++lastId, text, words, start: words[0].start, end: words.at(-1).end, speaker: words[0].speaker };
}

/** Return a line for each segment of a transcription, so that its subtitle cues match the API's. */
export function fromReply({ words, segments }) {
  const starts = new Set(segments.map(({ start }) => start));
  return group(splitAtSpaces(words), (word, before) => word.speaker !== before.speaker
    || (word.start > before.start && starts.has(word.start))).map(lineOf);
}

/** Return a line for each sentence of a script, and for each unspoken part. `turns` are the speaker turns. */
export function fromScript(script, aligned, turns) {
  const speakerAt = (seconds) => (turns.findLast(({ start }) => start <= seconds) ?? turns[0])?.speaker;
  const [words, openers] = [[], new Set()];
  for (const { length } of script.split(/\r\n?|\n/).map(tokens)) {
    if (!length) openers.add(words.length);
    for (const run of group(aligned.slice(words.length, words.length + length), (word, before) => word.found !== before.found)) {
      const unsaid = !run[0].found && (run.length > MAX_UNALIGNED_WORDS || run.length === length);
      for (const word of run) words.push({ ...alignedWord(word), unsaid, speaker: speakerAt(middle(word)) });
    }
  }
  return group(words, (word, before, index) => openers.has(index) || word.unsaid !== before.unsaid
    || word.speaker !== before.speaker || word.start - before.end >= LINE_BREAK_PAUSE_SECONDS
    || (SENTENCE_END.test(before.word) && !/^\p{Ll}/u.test(word.word))).map(lineOf);
}

/** Split any recognised word that contains a space, so that the words match the editor's tokens. */
export function splitAtSpaces(words) {
  return words.flatMap((word) => tokens(word.word).map((part) => ({ ...word, word: part })));
}

/** Return a typed word with its aligned times and confidence. One that was not found has a confidence of 0. */
export function alignedWord({ word, start, end, confidence, found }) {
  return { word, start, end, typed: true, confidence: !bare(word) ? 1 : found ? confidence : 0 };
}

/** Return a line for text that has no word times. Its words are spread evenly from `start` to `end`. */
export function untimedLine(text, start, end) {
  return { id: ++lastId, text, words: spread(tokens(text), start, end), start, end, unchecked: true };
}

/** Return the line with new text. Words that changed only in style keep their times; new ones share the time of those they replace. */
export function edited(line, text) {
  const [old, typed] = [line.words, tokens(text)];
  const most = Math.min(old.length, typed.length);
  let [head, tail] = [0, 0];
  while (head < most && bare(old[head].word) === bare(typed[head])) head++;
  while (head + tail < most && bare(old.at(-1 - tail).word) === bare(typed.at(-1 - tail))) tail++;
  const [before, removed, after] = cut(old, head, tail);
  const added = cut(typed, head, tail)[1];
  const end = Math.min(removed.at(-1)?.end ?? line.end, after[0]?.start ?? Infinity);
  const start = Math.min(removed[0]?.start ?? before.at(-1)?.end ?? line.start, end);
  const words = [...before, ...spread(added, start, end), ...after].map((word, i) => ({ ...word, word: typed[i] }));
  const unchecked = line.unchecked || added.some(bare) || removed.some(({ word }) => bare(word));
  return { ...line, text, words, unchecked };
}

export function split(line, offset) {
  const [left, right] = [line.text.slice(0, offset).trimEnd(), line.text.slice(offset).trimStart()];
  const whole = edited(line, `${left} ${right}`);
  const count = tokens(left).length;
  const border = whole.words[count]?.start ?? line.end;
  return [
    { ...whole, text: left, words: whole.words.slice(0, count), end: whole.words[count - 1]?.end ?? border },
    { ...whole, id: ++lastId, text: right, words: whole.words.slice(count), start: border },
  ];
}

export function joined(first, second) {
  const text = [first.text.trimEnd(), second.text.trimStart()].filter(Boolean).join(" ");
  const unchecked = first.unchecked || second.unchecked;
  return { ...first, text, words: [...first.words, ...second.words], end: second.end, unchecked };
}

function cut(items, head, tail) {
  return [items.slice(0, head), items.slice(head, items.length - tail), items.slice(items.length - tail)];
}

function spread(words, start, end) {
  const at = (index) => start + ((end - start) * index) / words.length;
  return words.map((word, i) => ({ word, start: at(i), end: at(i + 1), typed: true, confidence: bare(word) ? null : 1 }));
}

function group(words, begins) {
  const groups = [];
  words.forEach((word, index) => {
    if (!index || begins(word, words[index - 1], index)) groups.push([]);
    groups.at(-1).push(word);
  });
  return groups;
}
