// What each control does.

import * as api from "./api.js";
import { alignScript, check, isQuick } from "./checking.js";
import { save } from "./downloads.js";
import { Draft } from "./draft.js";
import * as editor from "./editor.js";
import { fromReply, guessed, heard, isDoubtful, isUnsupported, lineOf, tokens } from "./lines.js";
import { record } from "./microphone.js";
import * as options from "./options.js";
import * as player from "./player.js";
import * as speakers from "./speakers.js";
import * as strip from "./strip.js";
import * as transcript from "./transcript.js";
import { count, verdict } from "./verdict.js";

const CHECK_AFTER_MS = 900; // without a key
const PLACEHOLDERS = {
  listening: "Start speaking. Words appear as they settle.",
  working: "The text will appear here.",
  ready: "No speech was heard.",
  stopped: "There is no text yet.",
};
const $ = (selector) => document.querySelector(selector);

let draft = null;
let state = "ready"; // a key of PLACEHOLDERS
let job = new AbortController(); // of the transcription or the script
let checking = null; // the AbortController of a check under way
let checkTimer = 0;
let stopRecording = null;

/** Run an action, and put its failure into words. */
async function attempt(action) {
  $("#problem").hidden = true;
  try {
    await action();
  } catch (error) {
    if (error.name === "AbortError") return;
    if (!(error instanceof api.Problem)) console.error(error);
    complain(error.message, error.passing && (() => attempt(action)));
  }
}

function complain(message, retry) {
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
  if (!isBusy()) say(facts(draft));
  editor.keepingCaret(() => transcript.show(draft, PLACEHOLDERS[state]));
  speakers.show(draft);
  player.describe(duration, words, [...warnings, ...gaps, ...words.filter(isUnsupported)]);
  setText("#verdict strong", checking ? "Checking…" : verdict(draft));
  const doubts = words.filter(isDoubtful).length;
  $("#review span").textContent = doubts;
  offer("#review", doubts);
  offer("#check", !checking && lines.some(({ unchecked }) => unchecked));
  offer("#undo", draft.isEdited);
  offer("#again", !isBusy() && (state === "stopped" || draft.hints !== JSON.stringify(options.hints())));
  offer('[data-save="wav"]', draft.spoken);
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

/** `fraction` fills the bar; without one it only shows that work goes on. */
function say(text, fraction) {
  setText("#facts", fraction === undefined ? text : `${text} ${Math.floor(100 * fraction)}%`);
  setText("#status", text);
  if (fraction === undefined) $("#progress").removeAttribute("value");
  else $("#progress").value = fraction;
}

/** A screen reader would repeat a status that is set again. */
function setText(selector, text) {
  if ($(selector).textContent !== text) $(selector).textContent = text;
}

/** A button that goes away hands the keyboard's focus to the player. */
function offer(selector, isWanted) {
  if (!isWanted && $(selector) === document.activeElement) $(isBusy() ? "#cancel" : "#play").focus();
  $(selector).hidden = !isWanted;
}

// Work on a recording

/** Whether the present draft may go. It asks if the page holds the only copy of anything. */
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

/** End whatever is going on, and keep what it has come to. */
function interrupt() {
  job.abort();
  job = new AbortController();
  if (stopRecording) {
    draft.file = stopRecording();
    player.load(draft.file);
    stopRecording = null;
  }
  if (isBusy()) enter(draft, "stopped");
}

/** If `task` fails or is cancelled before it has any text, the page goes back to what it showed before. */
async function work(next, task) {
  interrupt();
  const [previous, previousState, { lines }, { signal }] = [draft, state, next, job];
  const request = (doing) => ({
    signal,
    hints: options.hints(),
    onSent: (fraction) => (fraction < 1 ? say("Uploading…", fraction) : say(doing)),
  });
  enter(next, "working");
  say("Uploading…", 0);
  $("#result").scrollIntoView({ block: "nearest" });
  try {
    await task(request);
    next.hints = JSON.stringify(options.hints());
    enter(next, "ready");
  } catch (error) {
    if (job.signal === signal) { // nothing has taken its place
      if (next.lines === lines) enter(previous, previousState);
      else enter(next, "stopped");
    }
    throw error;
  }
}

/** New lines take the place of the old as they come, and Undo brings back any that the user had worked on. */
async function transcribe(target, request) {
  const [old, fresh] = [target.lines, []];
  const take = (fields) => {
    if (target.isEdited && target.lines === old) target.edit(fields);
    else target.update(fields);
  };
  const reply = await api.transcribe(target.file, request("Transcribing…"), (segments) => {
    fresh.push(...segments.map(({ words }) => lineOf(heard(words))));
    take({ lines: [...fresh, ...old.filter(({ start }) => start >= fresh.at(-1).end)], gaps: [] });
    say("Transcribing…", segments.at(-1).progress);
  });
  const { duration, language, warnings = [], seconds } = reply;
  const turns = reply.segments.filter(({ speaker }) => speaker);
  take({ lines: fromReply(reply), gaps: [], turns, duration, language, warnings });
  strip.showOwnFactor(seconds / duration);
  showBackend();
}

function showBackend() {
  strip.showBackend(options.hints().model).catch(() => { /* the strip keeps what it has */ });
}

async function open(file, script) {
  if (!(await mayReplace())) return;
  const next = new Draft(file.name, { file });
  await work(next, (request) => (script ? align(next, script, request) : transcribe(next, request)));
}

async function align(target, script, request) {
  if (options.hints().speakers && !target.turns.length) await transcribe(target, request); // an alignment has none
  await alignScript(target, script, request("Aligning…"));
  $("#script-text").value = ""; // kept until now, for another try
}

function transcribeAgain() {
  const target = draft;
  attempt(() => work(target, (request) => transcribe(target, request)));
}

async function startRecording() {
  if (!(await mayReplace())) return;
  const { signal } = job;
  const next = new Draft("Recording", { spoken: true, unsaved: true });
  const turns = new Map();
  $("#record").ariaBusy = "true"; // not disabled, which would lose the keyboard's focus
  const stop = await record(options.hints(), {
    onLevel: player.addLevel,
    onText(text, start, end) {
      next.update({ lines: [...turns.set(start, guessed(text.trim(), start, end)).values()] });
      transcript.box.scrollTop = transcript.box.scrollHeight;
    },
    onEnd(message) {
      transcribeAgain();
      complain(message);
    },
  }).finally(() => ($("#record").ariaBusy = null));
  if (job.signal !== signal) return stop(); // a file was chosen while the browser asked for permission
  interrupt();
  stopRecording = stop;
  enter(next, "listening");
  say("Listening…");
}

// Checking edits

function scheduleCheck() {
  if (!isQuick(draft)) return; // the whole file would be heard again, so that waits for the button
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
    throw new api.Problem(`${file.name} cannot be read as UTF-8 text. Save it as that, or paste its text.`);
  }
}

/** A recording that arrives while the script's dialog is open is that script's. */
async function receive(files) {
  const isScript = ({ name }) => /\.(txt|md)$/i.test(name);
  const { true: scripts = [], false: recordings = [] } = Object.groupBy(files, isScript);
  const typed = $("#script").open ? $("#script-text").value : "";
  $("#script").close();
  if (scripts.length > 1 || recordings.length > 1) throw new api.Problem("Drop one recording, one script, or one of each.");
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
  job.abort();
  $("#choose").focus();
};
$("#again").onclick = transcribeAgain;
$("#check").onclick = checkNow;
$("#review").onclick = editor.review;
$("#undo").onclick = () => editor.travel("undo");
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

player.listen({ onTime: transcript.light, onChange: render });
options.listen(render);
strip.followFactor();
attempt(() => options.showModels(showBackend).then(() => strip.showBackend(options.hints().model)));
