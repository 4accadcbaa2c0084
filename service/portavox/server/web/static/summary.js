// Sums up how well the audio supports the user's text.

import { isUnsupported, unpunctuated } from "./lines.js";

const MAX_NAMED_WORDS = 5;

export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** Return the summary, which is empty until the user has typed a word. */
export function summary({ lines, words, gaps }) {
  if (lines.some(({ unchecked }) => unchecked)) return "Some of the text is not checked yet.";
  const weak = words.filter(isUnsupported).map(({ word }) => `“${unpunctuated(word)}”`);
  const named = weak.length > MAX_NAMED_WORDS ? [...weak.slice(0, MAX_NAMED_WORDS), `${weak.length - MAX_NAMED_WORDS} more`] : weak;
  const unsaid = words.filter(({ unsaid }) => unsaid).length;
  const faults = [
    weak.length && `The audio does not support ${new Intl.ListFormat("en", { type: "disjunction" }).format(named)}.`,
    unsaid && `Nobody says ${count(unsaid, "word")} of the script.`,
    gaps.length && `The text leaves out speech in ${count(gaps.length, "place")}.`,
  ].filter(Boolean);
  return faults.join(" ") || (words.some(({ typed }) => typed) ? "The audio supports your text." : "");
}
