// What the page says of the user's text, in a sentence.

import { isUnsupported, unpunctuated } from "./lines.js";

const MOST_NAMED = 5; // unsupported words

export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** Empty while the words are all the model's. */
export function verdict({ lines, words, gaps }) {
  if (lines.some(({ unchecked }) => unchecked)) return "Some of the text is not checked yet.";
  const weak = words.filter(isUnsupported).map(({ word }) => `“${unpunctuated(word)}”`);
  const named = weak.length > MOST_NAMED ? [...weak.slice(0, MOST_NAMED), `${weak.length - MOST_NAMED} more`] : weak;
  const unsaid = words.filter(({ unsaid }) => unsaid).length;
  const faults = [
    weak.length && `The audio does not support ${new Intl.ListFormat("en", { type: "disjunction" }).format(named)}.`,
    unsaid && `Nobody says ${count(unsaid, "word")} of the script.`,
    gaps.length && `The text leaves out speech in ${count(gaps.length, "place")}.`,
  ].filter(Boolean);
  return faults.join(" ") || (words.some(({ typed }) => typed) ? "The audio supports your text." : "");
}
