// Lines of timed words, and how their times survive an edit. A line is never changed: an edit makes another.
//
// line: { id, text, words, start, end, speaker, model, unchecked, startsParagraph, startsCue, mayBeFast }
// `start` and `end` stay if its words are deleted, to time new ones. `startsCue` keeps its subtitle apart from the one before.

import { alignedWord, bare, commonEnds, isMarked, joinTexts, splitAtSpaces, splitWords, withOffsets } from "./words.js";

const PARAGRAPH_PAUSE_SECONDS = 2;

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

/** Return the line for a segment's words, as a reply gives them. */
export function fromWords(replied) {
  const [{ start, speaker, model }, { end }] = [replied[0], replied.at(-1)];
  const words = replied.flatMap(({ word, start, end, confidence }) => splitAtSpaces(word).map((word) => ({ word, start, end, confidence })));
  return { id: newId(), text: textOf(replied), words, start, end, speaker, model };
}

/** Return a line for each segment of a transcription. A translation's segments have no word times. */
export function fromTranscription({ words, segments }) {
  const starts = new Set(segments.map(({ start }) => start));
  const beginsLine = (word, before) => word.speaker !== before.speaker || (word.start > before.start && starts.has(word.start));
  const lines = words ? group(words, beginsLine).map(fromWords) : segments.map(({ text, start, end }) => untimedLine(text.trim(), start, end));
  return lines.map((line, row) => ({ ...line, startsParagraph: line.start - lines[row - 1]?.end >= PARAGRAPH_PAUSE_SECONDS }));
}

/** Return a line for each segment of an aligned script. With `keepsLines`, each has a subtitle of its own. */
export function fromAlignment({ words, segments }, keepsLines) {
  let count = 0;
  return segments.map(({ start, end, word_count: length, found, new_paragraph: startsParagraph }) => {
    const own = words.slice(count, (count += length));
    const timed = own.map((word) => ({ ...alignedWord(word), unsaid: !found }));
    return { id: newId(), text: textOf(own), words: timed, start, end, startsParagraph, startsCue: keepsLines };
  });
}

/** Return a line for text that has no word times. Its words are spread evenly from `start` to `end`. */
function untimedLine(text, start, end) {
  return { id: newId(), text, words: spread(splitWords(text), start, end), start, end, unchecked: true };
}

/** Return the line for a turn that is being spoken. The words of `interim`, which follow `text`, are marked as such. */
export function liveLine(text, interim, start, end) {
  const line = untimedLine(joinTexts(text, interim), start, end);
  return { ...line, words: withOffsets(line).map(({ word, to }) => (to > text.length ? { ...word, interim: true } : word)) };
}

/** Return the line with new text. Words that changed only in style keep their times; new ones share the time of those they replace. */
export function edited(line, text) {
  const [old, typed] = [line.words, splitWords(text, line)];
  const [head, tail] = commonEnds(old.map(({ word }) => bare(word)), typed.map(bare));
  const [before, removed, after] = cut(old, head, tail);
  const added = cut(typed, head, tail)[1];
  const end = Math.min(removed.at(-1)?.end ?? line.end, after[0]?.start ?? Infinity);
  const start = Math.min(removed[0]?.start ?? before.at(-1)?.end ?? line.start, end);
  const words = [...before, ...spread(added, start, end), ...after].map((word, i) => ({ ...word, word: typed[i] }));
  const unchecked = line.unchecked || added.some(bare) || removed.some(({ word }) => bare(word));
  return { ...line, text, words, unchecked };
}

/** Return the two lines on either side of an offset in the text. */
export function split(line, offset) {
  const whole = edited(line, `${line.text.slice(0, offset)} ${line.text.slice(offset)}`);
  const count = withOffsets(whole).filter(({ to }) => to <= offset).length;
  const border = whole.words[count]?.start ?? line.end;
  const first = { text: line.text.slice(0, offset).trimEnd(), words: whole.words.slice(0, count), end: whole.words[count - 1]?.end ?? border };
  const second = { id: newId(), text: line.text.slice(offset).trimStart(), words: whole.words.slice(count), start: border };
  return [{ ...whole, ...first }, { ...whole, ...second, startsParagraph: false, startsCue: true }];
}

export function joined(first, second) {
  const [text, words] = [joinTexts(first.text, second.text), [...first.words, ...second.words]];
  return { ...first, text, words, end: second.end, unchecked: first.unchecked || second.unchecked };
}

/** Return the marked words between two offsets of the line's text, or if there are none, all of its marked words. */
export function markedWords(line, from, to) {
  const marked = withOffsets(line).filter(({ word }) => isMarked(word));
  const selected = marked.filter((place) => place.from <= to && from <= place.to);
  return (selected.length ? selected : marked).map(({ word }) => word);
}

/** Return the line without the marks of these words. */
export function accepted(line, words) {
  return { ...line, words: line.words.map((word) => (words.includes(word) ? { ...word, accepted: true, unsaid: false } : word)) };
}

/** Give each line the speaker of the lines `labelled` at its time. One in which the speaker changes is split there. */
export function withSpeakers(lines, labelled) {
  const speakerOf = (timed) => (labelled.findLast((line) => startOf(line) <= middle(timed)) ?? labelled[0])?.speaker;
  const divide = (line) => {
    const speaker = speakerOf(line.words[0] ?? line);
    const change = withOffsets(line).find(({ word }) => speakerOf(word) !== speaker);
    if (!change) return [{ ...line, speaker }];
    const [first, rest] = split(line, change.from);
    return [{ ...first, speaker }, ...divide({ ...rest, startsCue: false })];
  };
  return lines.flatMap(divide);
}

/** Return an id that no line has, not even one from before a reload. */
function newId() {
  return Math.random().toString(36).slice(2);
}

function textOf(replied) {
  return replied.map(({ word, space_before: hasSpace = true }) => (hasSpace ? ` ${word}` : word)).join("").trim();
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
    if (!index || begins(word, words[index - 1])) groups.push([]);
    groups.at(-1).push(word);
  });
  return groups;
}
