// Finds the words in a line's text, also in scripts that put no spaces between them, and says which words are marked.
//
// word: { word, start, end, confidence, typed, unsaid, soundsAlike, accepted }; `confidence` is null until it has been aligned
// While the microphone is on, a word may also be `interim`. No such word is ever stored.

export const LOW_CONFIDENCE = 0.5; // confidences below these are shaded
export const MEDIUM_CONFIDENCE = 0.9;
const BETWEEN_SPACES = /[^\s\x1c-\x1f\x85]+/g; // the server also treats these control characters as white space
const SILENT_PUNCTUATION = /^[\p{P}--[&%#@]]+|[\p{P}--[&%#@]]+$/gv; // at a word's ends, except marks that are read aloud
const UNSPACED = /[\p{sc=Han}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}\u3001-\u30ff\uff01-\uff9f]/u; // and kana and full-width marks
const OPENING_MARK = /[\p{Ps}\p{Pi}]/u;
const CLOSING_MARK = /[\p{Pe}\p{Pf}\p{Po}\p{M}]/u;
const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });

export function splitAtSpaces(text) {
  return text.match(BETWEEN_SPACES) ?? [];
}

/** Return each word of a line with its offsets in the line's text: { word, from, to }. */
export function withOffsets({ text, words }) {
  let to = 0;
  return words.map((word) => {
    const from = text.indexOf(word.word, to);
    to = from + word.word.length;
    return { word, from, to };
  });
}

/** Return the words of `text`. Where it repeats the text of the line `old`, it is divided as that was. */
export function splitWords(text, old = { text: "", words: [] }) {
  if (!UNSPACED.test(text)) return splitAtSpaces(text);
  let [head, tail] = commonEnds(old.text, text);
  for (const { word, from, to } of withOffsets(old).toReversed()) {
    if (word.confidence === null && from < head && head <= to) head = from; // a word that is still being typed
  }
  const oldStarts = withOffsets(old).map(({ from }) => from);
  const before = oldStarts.filter((offset) => offset <= head);
  const after = oldStarts.filter((offset) => offset >= old.text.length - tail).map((offset) => offset + text.length - old.text.length);
  const inside = [...segmenter.segment(text.slice(head, text.length - tail))].slice(1).map(({ index }) => head + index);
  const isUnchanged = (offset) => offset < head || offset > text.length - tail;
  const starts = [0, ...[...before, ...inside, ...after].filter((offset) => isUnchanged(offset) || mayStartWord(text, offset))];
  return starts.flatMap((start, index) => splitAtSpaces(text.slice(start, starts[index + 1])));
}

/** Return how many items two strings or arrays have in common at their start, and then at their end. */
export function commonEnds(one, other) {
  const most = Math.min(one.length, other.length);
  let [head, tail] = [0, 0];
  while (head < most && one[head] === other[head]) head++;
  while (head + tail < most && one.at(-1 - tail) === other.at(-1 - tail)) tail++;
  return [head, tail];
}

/** Return what belongs between two texts: a space, or nothing in Chinese, Japanese and Thai. */
export function separator(left, right) {
  const edges = edgeCharacters(left, right);
  return !left || !right || edges.every((character) => UNSPACED.test(character)) ? "" : " ";
}

export function joinTexts(left, right) {
  const [head, tail] = [left.trimEnd(), right.trimStart()];
  return head + separator(head, tail) + tail;
}

export function unpunctuated(word) {
  return word.replace(SILENT_PUNCTUATION, "");
}

/** Return a word in lower case and without punctuation. For a lone dash that is the empty string. */
export function bare(word) {
  return unpunctuated(word.normalize("NFKC").toLowerCase().replaceAll("’", "'"));
}

/** Return whether a word's confidence is shown. It is not once the user has accepted it, or for another spelling of what was said. */
export function showsConfidence({ confidence, unsaid, soundsAlike, accepted }) {
  return confidence !== null && !unsaid && !soundsAlike && !accepted;
}

export function isLowConfidence(word) {
  return showsConfidence(word) && word.confidence < LOW_CONFIDENCE;
}

export function isUnsupported(word) {
  return Boolean(word.typed) && isLowConfidence(word);
}

export function isMarked(word) {
  return Boolean(word.unsaid) || (showsConfidence(word) && word.confidence < MEDIUM_CONFIDENCE);
}

/** Return a typed word with its aligned times and confidence. One that was not found has a confidence of 0. */
export function alignedWord({ word, start, end, confidence, found, sounds_alike: soundsAlike }) {
  return { word, start, end, typed: true, soundsAlike, confidence: !bare(word) ? 1 : found ? confidence : 0 };
}

function mayStartWord(text, offset) {
  const [before, after] = edgeCharacters(text.slice(0, offset), text.slice(offset));
  return UNSPACED.test(before + after) && !OPENING_MARK.test(before) && !CLOSING_MARK.test(after);
}

/** Return the last character of `left` and the first of `right`. A character may be two code units. */
function edgeCharacters(left, right) {
  return [[...left.slice(-2)].at(-1) ?? "", [...right.slice(0, 2)][0] ?? ""];
}
