// Draws the workspace: the open recording's title, progress, text and summary, and the buttons that apply to it.

import * as checking from "./checking.js";
import * as cues from "./cues.js";
import { needsCheck, openGaps, wordsOf } from "./document.js";
import * as editor from "./editor.js";
import * as options from "./options.js";
import * as player from "./player.js";
import * as scriptDialog from "./script-dialog.js";
import * as speakers from "./speakers.js";
import { count, summary } from "./summary.js";
import * as toolbar from "./toolbar.js";
import * as transcript from "./transcript.js";
import { isLowConfidence, isUnsupported } from "./words.js";

const PLACEHOLDERS = {
  listening: "Start speaking. Grey words may still change.",
  working: "The text will appear here.",
  ready: "No speech was heard.",
  stopped: "There is no text yet.",
};
const $ = (selector) => document.querySelector(selector);

export function render(workspace) {
  const { draft, activity, isBusy } = workspace;
  const editable = isBusy ? null : draft;
  player.load(draft?.file ?? null);
  editor.allow(editable);
  cues.follow(editable?.doc, () => render(workspace));
  options.showTracks(draft?.file, draft?.doc);
  scriptDialog.offer(draft);
  $("#result").hidden = !draft;
  $("#record").classList.toggle("recording", activity === "listening");
  setText("#record span", activity === "listening" ? "Stop" : "Speak");
  if (!draft) {
    transcript.clear();
    return;
  }
  const state = isBusy ? activity : draft.doc.isComplete ? "ready" : "stopped";
  $("#result").dataset.state = state;
  $("#name").textContent = $("#name").title = draft.name;
  if (state !== "working") showStatus(state === "listening" ? "Listening…" : facts(draft.doc));
  editor.keepingCaret(() => transcript.show(draft.doc, PLACEHOLDERS[state], cues.tooFast));
  if (state === "listening") transcript.box.scrollTop = transcript.box.scrollHeight;
  speakers.show(draft, !isBusy);
  toolbar.show(editable);
  showMarks(draft.doc);
  setShown("#again", state === "stopped" || (state === "ready" && JSON.stringify(draft.doc.options) !== JSON.stringify(options.chosen())));
  setShown('[data-save="wav"]', draft.isRecordedHere);
}

/** Show a status text. `fraction` fills the progress bar, which is indeterminate without one. */
export function showStatus(text, fraction) {
  setText("#facts", fraction === undefined ? text : `${text} ${Math.floor(100 * fraction)}%`);
  setText("#status", text);
  if (fraction === undefined) $("#progress").removeAttribute("value");
  else $("#progress").value = fraction;
}

function showMarks(doc) {
  const words = wordsOf(doc);
  const toReview = words.filter(isLowConfidence).length;
  player.describe(doc.duration, words, [...doc.warnings, ...openGaps(doc), ...words.filter(isUnsupported)]);
  setText("#summary strong", checking.isRunning() ? "Checking…" : summary(doc));
  setText("#review span", String(toReview));
  setShown("#review", toReview);
  setShown("#check", !checking.isRunning() && needsCheck(doc));
  setShown("#legend .fast", doc.lines.some(cues.tooFast));
  for (const button of document.querySelectorAll('[data-save]:not([data-save="wav"])')) button.disabled = !words.length;
}

function facts(doc) {
  return [
    doc.duration && transcript.clock(Math.round(doc.duration)),
    count(wordsOf(doc).length, "word"),
    doc.options?.translate ? "Translated into English" : options.languageName(doc.language),
    !doc.isComplete && "Stopped early",
    doc.options?.track && "The player has the file's default track",
    player.isUnplayable() && "This browser cannot play the file",
  ].filter(Boolean).join(" · ");
}

/** Set an element's text only if it differs, or a screen reader would repeat it. */
function setText(selector, text) {
  if ($(selector).textContent !== text) $(selector).textContent = text;
}

/** Show or hide a button. If it is hidden while it has the focus, the focus moves to Cancel or Play. */
function setShown(selector, isWanted) {
  if (!isWanted && $(selector) === document.activeElement) $($("#result").dataset.state === "working" ? "#cancel" : "#play").focus();
  $(selector).hidden = !isWanted;
}
