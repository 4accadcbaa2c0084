// Lines of timed words, and how their times survive an edit. A line is never changed: an edit makes another.
//
// line: { id, text, words, start, end, speaker, unchecked }; `start` and `end` outlive its words, for whatever is typed next
// word: { word, start, end, confidence, typed, unsaid }; `confidence` is null until the audio has been asked

export const DOUBTFUL = 0.5; // confidences below these are shaded
export const UNSURE = 0.9;
export const WORD = /[^\s\x1c-\x1f\x85]+/g; // the server takes these controls for white space too
const MARKS = /^[\p{P}--[&%#@]]+|[\p{P}--[&%#@]]+$/gv; // those that nobody reads aloud
const SENTENCE_END = /(?<!^\p{Lu}\p{Ll}{0,3})[.?!…]$/u; // but not "Dr."
const MOST_UNHEARD = 5; // words of a script in a row that stay in subtitles, as they do in the API's
const PAUSE = 0.7; // seconds between words that start a new line

let lastId = 0;

export function tokens(text) {
  return text.match(WORD) ?? [];
}

export function unpunctuated(word) {
  return word.replace(MARKS, "");
}

/** What is left of a word when its style is taken away. Of a dash, nothing is. */
function bare(word) {
  return unpunctuated(word.normalize("NFKC").toLowerCase().replaceAll("’", "'"));
}

/** Worth a listen. What a script holds beyond the recording has nothing to listen to. */
export function isDoubtful({ confidence, unsaid }) {
  return confidence !== null && confidence < DOUBTFUL && !unsaid;
}

export function isUnsupported(word) {
  return Boolean(word.typed) && isDoubtful(word);
}

export function startOf(line) {
  return line.words[0]?.start ?? line.start;
}

export function middle({ start, end }) {
  return (start + end) / 2;
}

/** The number of the line's first word after a stretch, which may be one past its last. */
export function wordAfter({ words }, stretch) {
  return words.findLastIndex(({ start }) => start < middle(stretch)) + 1;
}

export function lineOf(words) {
  const text = words.map(({ word }) => word).join(" ");
  return { id: ++lastId, text, words, start: words[0].start, end: words.at(-1).end, speaker: words[0].speaker };
}

/** A line for each segment of a transcription, so that its cues stay the API's. */
export function fromReply({ words, segments }) {
  const starts = new Set(segments.map(({ start }) => start));
  return group(heard(words), (word, before) => word.speaker !== before.speaker
    || (word.start > before.start && starts.has(word.start))).map(lineOf);
}

/** A line for each sentence of a script, and for each part of it that nobody said. `turns` say who speaks when. */
export function fromScript(script, aligned, turns) {
  const speakerAt = (seconds) => (turns.findLast(({ start }) => start <= seconds) ?? turns[0])?.speaker;
  const [words, openers] = [[], new Set()];
  for (const { length } of script.split(/\r\n?|\n/).map(tokens)) {
    if (!length) openers.add(words.length);
    for (const run of group(aligned.slice(words.length, words.length + length), (word, before) => word.found !== before.found)) {
      const unsaid = !run[0].found && (run.length > MOST_UNHEARD || run.length === length);
      for (const word of run) words.push({ ...judged(word), unsaid, speaker: speakerAt(middle(word)) });
    }
  }
  return group(words, (word, before, index) => openers.has(index) || word.unsaid !== before.unsaid
    || word.speaker !== before.speaker || word.start - before.end >= PAUSE
    || (SENTENCE_END.test(before.word) && !/^\p{Ll}/u.test(word.word))).map(lineOf);
}

/** The model's words, one for each run of text between spaces, as the editor counts them. */
export function heard(words) {
  return words.flatMap((word) => tokens(word.word).map((part) => ({ ...word, word: part })));
}

/** A word of the user's, with what an alignment says of it. */
export function judged({ word, start, end, confidence, found }) {
  return { word, start, end, typed: true, confidence: !bare(word) ? 1 : found ? confidence : 0 };
}

/** Text of which only the first and last moment are known. */
export function guessed(text, start, end) {
  return { id: ++lastId, text, words: spread(tokens(text), start, end), start, end, unchecked: true };
}

/** Words that only changed their style keep their times. New ones share the time of those that they replace. */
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
