// Connects the page's controls to their actions, and holds the page's state.

import * as api from "./api.js";
import { alignScript, check, isQuick } from "./checking.js";
import { save } from "./downloads.js";
import { Draft } from "./draft.js";
import * as editor from "./editor.js";
import { fromReply, untimedLine, splitAtSpaces, isLowConfidence, isUnsupported, lineOf, tokens } from "./lines.js";
import { record } from "./microphone.js";
import * as options from "./options.js";
import * as player from "./player.js";
import * as speakers from "./speakers.js";
import * as statusBar from "./status-bar.js";
import * as transcript from "./transcript.js";
import { count, summary } from "./summary.js";

const CHECK_AFTER_MS = 900; // after the last keystroke
const PLACEHOLDERS = {
  listening: "Start speaking. Words appear as they settle.",
  working: "The text will appear here.",
  ready: "No speech was heard.",
  stopped: "There is no text yet.",
};
const $ = (selector) => document.querySelector(selector);

let draft = null;
let state = "ready"; // a key of PLACEHOLDERS
let task = new AbortController(); // cancels the transcription or alignment in progress
let checking = null; // the AbortController of a check under way
let checkTimer = 0;
let stopRecording = null;

/** Run an action, and show its error if it fails. */
async function attempt(action) {
  $("#problem").hidden = true;
  try {
    await action();
  } catch (error) {
    if (error.name === "AbortError") return;
    if (!(error instanceof api.UserError)) console.error(error);
    showError(error.message, error.isRetryable && (() => attempt(action)));
  }
}

function showError(message, retry) {
  $("#problem").hidden = false;
  $("#problem p").textContent = message;
  $("#retry").hidden = !retry;
  $("#retry").onclick = retry || null;
}

// What is shown

function enter(next, nextState) {
  if (nextState !== "ready" || next !== draft) stopChecking();
  if (next !== draft) {
    for (const [type, listener] of [["update", render], ["edit", scheduleCheck]]) {
      draft?.removeEventListener(type, listener);
      next?.addEventListener(type, listener);
    }
    player.load(next?.file);
  }
  [draft, state] = [next, nextState];
  $("#result").hidden = !draft;
  $("#result").dataset.state = state;
  editor.allow(isBusy() ? null : draft);
  $("#record").classList.toggle("recording", state === "listening");
  $("#record span").textContent = state === "listening" ? "Stop" : "Speak";
  render();
}

function isBusy() {
  return state === "working" || state === "listening";
}

function render() {
  if (!draft) return;
  const { name, words, lines, gaps, warnings, duration } = draft;
  $("#name").textContent = $("#name").title = name;
  if (!isBusy()) showStatus(facts(draft));
  editor.keepingCaret(() => transcript.show(draft, PLACEHOLDERS[state]));
  speakers.show(draft);
  player.describe(duration, words, [...warnings, ...gaps, ...words.filter(isUnsupported)]);
  setText("#summary strong", checking ? "Checking…" : summary(draft));
  const toReview = words.filter(isLowConfidence).length;
  $("#review span").textContent = toReview;
  setShown("#review", toReview);
  setShown("#check", !checking && lines.some(({ unchecked }) => unchecked));
  setShown("#undo", draft.isEdited);
  setShown("#again", !isBusy() && (state === "stopped" || draft.hints !== JSON.stringify(options.hints())));
  setShown('[data-save="wav"]', draft.spoken);
  for (const button of document.querySelectorAll('[data-save]:not([data-save="wav"])')) button.disabled = !words.length;
}

function facts({ duration, words, language }) {
  return [
    duration && transcript.clock(Math.round(duration)),
    count(words.length, "word"),
    options.languageName(language),
    state === "stopped" && "Stopped early",
    player.isUnplayable() && "This browser cannot play the file",
  ].filter(Boolean).join(" · ");
}

/** Show a status text. `fraction` fills the progress bar, which is indeterminate without one. */
function showStatus(text, fraction) {
  setText("#facts", fraction === undefined ? text : `${text} ${Math.floor(100 * fraction)}%`);
  setText("#status", text);
  if (fraction === undefined) $("#progress").removeAttribute("value");
  else $("#progress").value = fraction;
}

/** Set an element's text only if it differs, or a screen reader would repeat it. */
function setText(selector, text) {
  if ($(selector).textContent !== text) $(selector).textContent = text;
}

/** Show or hide a button. If it is hidden while it has the focus, the focus moves to Play or Cancel. */
function setShown(selector, isWanted) {
  if (!isWanted && $(selector) === document.activeElement) $(isBusy() ? "#cancel" : "#play").focus();
  $(selector).hidden = !isWanted;
}

// Work on a recording

/** Return whether the current draft may be replaced. It asks the user if the draft has unsaved changes. */
async function mayReplace() {
  if (!draft?.unsaved) return true;
  const dialog = $("#discard");
  dialog.querySelector("p").textContent = draft.spoken
    ? "What you recorded has not been downloaded."
    : `Your changes to ${draft.name} have not been downloaded.`;
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  return Boolean(dialog.returnValue);
}

/** Stop the current task or recording, and keep its results so far. */
function interrupt() {
  task.abort();
  task = new AbortController();
  if (stopRecording) {
    draft.file = stopRecording();
    player.load(draft.file);
    stopRecording = null;
  }
  if (isBusy()) enter(draft, "stopped");
}

/** Run `action` on the draft `next`. If it fails or is cancelled before it has any text, the previous draft is shown again. */
async function work(next, action) {
  interrupt();
  const [previous, previousState, { lines }, { signal }] = [draft, state, next, task];
  const request = (doing) => ({
    signal,
    hints: options.hints(),
    onSent: (fraction) => (fraction < 1 ? showStatus("Uploading…", fraction) : showStatus(doing)),
  });
  enter(next, "working");
  showStatus("Uploading…", 0);
  $("#result").scrollIntoView({ block: "nearest" });
  try {
    await action(request);
    next.hints = JSON.stringify(options.hints());
    enter(next, "ready");
  } catch (error) {
    if (task.signal === signal) { // no newer task has started
      if (next.lines === lines) enter(previous, previousState);
      else enter(next, "stopped");
    }
    throw error;
  }
}

/** Transcribe a draft. New lines replace the old as they arrive, and Undo restores any that the user had edited. */
async function transcribe(target, request) {
  const [old, fresh] = [target.lines, []];
  const take = (fields) => {
    if (target.isEdited && target.lines === old) target.edit(fields);
    else target.update(fields);
  };
  const reply = await api.transcribe(target.file, request("Transcribing…"), (segments) => {
    fresh.push(...segments.map(({ words }) => lineOf(splitAtSpaces(words))));
    take({ lines: [...fresh, ...old.filter(({ start }) => start >= fresh.at(-1).end)], gaps: [] });
    showStatus("Transcribing…", segments.at(-1).progress);
  });
  const { duration, language, warnings = [], seconds } = reply;
  const turns = reply.segments.filter(({ speaker }) => speaker);
  take({ lines: fromReply(reply), gaps: [], turns, duration, language, warnings });
  statusBar.showOwnFactor(seconds / duration);
  showBackend();
}

function showBackend() {
  statusBar.showBackend(options.hints().model).catch(() => { /* the status bar keeps its old text */ });
}

async function open(file, script) {
  if (!(await mayReplace())) return;
  const next = new Draft(file.name, { file });
  await work(next, (request) => (script ? align(next, script, request) : transcribe(next, request)));
}

async function align(target, script, request) {
  if (options.hints().speakers && !target.turns.length) await transcribe(target, request); // for speakers
  await alignScript(target, script, request("Aligning…"));
  $("#script-text").value = ""; // cleared only on success, so that a failure can be retried
}

function transcribeAgain() {
  const target = draft;
  attempt(() => work(target, (request) => transcribe(target, request)));
}

async function startRecording() {
  if (!(await mayReplace())) return;
  const { signal } = task;
  const next = new Draft("Recording", { spoken: true, unsaved: true });
  const turns = new Map();
  $("#record").ariaBusy = "true"; // not disabled, which would lose the keyboard's focus
  const stop = await record(options.hints(), {
    onLevel: player.addLevel,
    onText(text, start, end) {
      next.update({ lines: [...turns.set(start, untimedLine(text.trim(), start, end)).values()] });
      transcript.box.scrollTop = transcript.box.scrollHeight;
    },
    onEnd(message) {
      transcribeAgain();
      showError(message);
    },
  }).finally(() => ($("#record").ariaBusy = null));
  if (task.signal !== signal) return stop(); // a file was chosen while the browser asked for permission
  interrupt();
  stopRecording = stop;
  enter(next, "listening");
  showStatus("Listening…");
}

// Checking edits

function scheduleCheck() {
  if (!isQuick(draft)) return; // the whole file would be uploaded again, so that waits for the button
  stopChecking();
  checkTimer = setTimeout(checkNow, CHECK_AFTER_MS);
}

function stopChecking() {
  clearTimeout(checkTimer);
  checking?.abort();
  checking = null;
}

function checkNow() {
  if (checking || isBusy() || !draft?.lines.some(({ unchecked }) => unchecked)) return;
  attempt(async () => {
    stopChecking();
    const own = (checking = new AbortController());
    render();
    try {
      await check(draft, { signal: own.signal, hints: options.hints() });
    } finally {
      if (checking === own) checking = null;
      render();
    }
  });
}

// Scripts and files

function askForScript(text = $("#script-text").value) {
  $("#script-text").value = text;
  $("#align").hidden = !draft?.file;
  $("#align span").textContent = draft?.name;
  $("#align-other").classList.toggle("primary", !draft?.file);
  $("#script").showModal();
}

async function readScript(file) {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer());
  } catch {
    throw new api.UserError(`${file.name} cannot be read as UTF-8 text. Save it as that, or paste its text.`);
  }
}

/** Open dropped or chosen files. A recording that arrives while the script's dialog is open is aligned with that script. */
async function receive(files) {
  const isScript = ({ name }) => /\.(txt|md)$/i.test(name);
  const { true: scripts = [], false: recordings = [] } = Object.groupBy(files, isScript);
  const typed = $("#script").open ? $("#script-text").value : "";
  $("#script").close();
  if (scripts.length > 1 || recordings.length > 1) throw new api.UserError("Drop one recording, one script, or one of each.");
  const script = scripts.length ? await readScript(scripts[0]) : typed;
  if (recordings.length) await open(recordings[0], tokens(script).length ? script : "");
  else askForScript(script);
}

$("#choose").onclick = () => $("#file").click();
$("#file").onchange = ({ target }) => {
  const files = [...target.files];
  target.value = ""; // so that the same file can be chosen again
  if (files.length) attempt(() => receive(files));
};
$("#sample").onclick = () => attempt(async () => open(await api.sample()));
$("#record").onclick = () => {
  if (stopRecording) transcribeAgain(); // live text has no times
  else if (!$("#record").ariaBusy) attempt(startRecording);
};
$("#add-script").onclick = () => askForScript();
$("#align-other").onclick = () => $("#script-text").reportValidity() && $("#file").click();
$("#script form").onsubmit = ({ submitter }) => {
  const [target, script] = [draft, $("#script-text").value];
  if (submitter === $("#align")) attempt(() => work(target, (request) => align(target, script, request)));
};
$("#cancel").onclick = () => {
  task.abort();
  $("#choose").focus();
};
$("#again").onclick = transcribeAgain;
$("#check").onclick = checkNow;
$("#review").onclick = editor.review;
$("#undo").onclick = () => editor.undoOrRedo("undo");
for (const button of document.querySelectorAll("[data-save]")) {
  button.onclick = () => attempt(() => save(draft, button.dataset.save, options.layout()));
}

document.onkeydown = (event) => {
  if (!draft || $("dialog[open]")) return;
  if (event.key === "Escape") player.pause();
  else if (event.key === "F8" && !isBusy()) editor.review();
  else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) checkNow();
  else return;
  event.preventDefault();
};
document.onpaste = (event) => {
  const text = event.clipboardData.getData("text/plain");
  if (event.defaultPrevented || $("input:read-write:focus, dialog[open]") || !text.trim()) return;
  event.preventDefault();
  askForScript(text);
};
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    const files = [...event.dataTransfer.files];
    if (type === "drop" && files.length) attempt(() => receive(files));
  });
}
window.onbeforeunload = (event) => {
  if (draft?.unsaved || isBusy()) event.preventDefault();
};

player.listen({ onTime: transcript.highlight, onChange: render });
options.listen(render);
statusBar.followFactor();
attempt(() => options.showModels(showBackend).then(() => statusBar.showBackend(options.hints().model)));
