// What each control does.

import * as api from "./api.js";
import { record } from "./microphone.js";
import * as player from "./player.js";
import * as strip from "./strip.js";
import { formats } from "./subtitles.js";
import * as transcript from "./transcript.js";

const MOST_NAMED = 8; // unsupported words that a verdict lists
const $ = (selector) => document.querySelector(selector);

let work = new AbortController(); // of whatever is being done for the present recording
let current = null; // { file, heard, text, words }: `heard` is the model's reply, the rest may be edited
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

/** Put the last recording away, and show the card for the next. */
function begin(name, state, facts) {
  work.abort();
  work = new AbortController();
  releaseMicrophone();
  player.reset();
  $("#result").hidden = false;
  $("#editor").hidden = $("#verdict").hidden = true;
  $("#name").textContent = $("#name").title = name;
  enter(state, facts);
  return work.signal;
}

function enter(state, facts) {
  $("#result").dataset.state = state;
  $("#facts").textContent = $("#status").textContent = facts;
}

async function transcribe(file, keepText = false) {
  const signal = begin(file.name, "working", "Transcribing…");
  if (!keepText) transcript.show([], "The text will appear here.");
  const heard = await api.transcribe(file, signal).catch((error) => {
    if (!signal.aborted) $("#result").hidden = true;
    throw error;
  });
  current = { file, heard };
  const facts = [transcript.clock(Math.round(heard.duration)), count(heard.words.length, "word")];
  enter("ready", [...facts, ...(heard.warnings ?? []).map(({ message }) => message)].join(" · "));
  showWords(heard);
  player.load(file, heard.duration, heard.words);
  strip.showFactor(heard.computeSeconds / heard.duration);
  strip.showBackend().catch(() => { /* the strip keeps what it has */ });
}

function showWords({ text, words }) {
  Object.assign(current, { text, words });
  transcript.show(words, "No speech was heard.");
  player.draw();
  for (const button of document.querySelectorAll("[data-save]")) button.disabled = !words.length;
}

async function startRecording() {
  const { signal } = work;
  $("#record").ariaBusy = "true"; // not disabled, which would lose the keyboard's focus
  const stop = await record({
    onLevel: player.addLevel,
    onTurn: transcript.liveLine,
    onEnd(message) {
      finishRecording();
      complain(message);
    },
  }).finally(() => ($("#record").ariaBusy = null));
  if (signal.aborted) return stop(); // a file was chosen while the browser asked for permission
  begin("Microphone", "listening", "Listening…");
  transcript.show([], "Start speaking. Words appear as they settle.");
  stopRecording = stop;
  showMicrophone();
}

/** Live text has no times, so the whole recording is transcribed for playback and subtitles. */
function finishRecording() {
  const file = releaseMicrophone();
  attempt(() => transcribe(file, true));
}

function releaseMicrophone() {
  const file = stopRecording?.();
  stopRecording = null;
  showMicrophone();
  return file;
}

function showMicrophone() {
  $("#record").classList.toggle("recording", Boolean(stopRecording));
  $("#record span").textContent = stopRecording ? "Stop" : "Speak";
}

async function score() {
  const text = $("#text").value;
  $("#score").textContent = "Scoring…";
  const [yours, models] = await api
    .score(current.file, [text, current.heard.text], work.signal)
    .finally(() => ($("#score").textContent = "Score"));
  if (yours.loss === null) throw new api.Problem("That is more text than this recording can hold.");
  showWords({ text, words: asTyped(yours.words, text) });
  showEditor(false);
  $("#verdict").hidden = false;
  $("#verdict strong").textContent = verdict(current.words);
  $("#verdict span").textContent = comparison(yours, models);
}

/** Scored words are spelled the model's way. Where they pair off with the typed ones, show those. */
function asTyped(words, text) {
  const typed = text.split(/\s+/).filter(Boolean);
  const bare = (word) => word.normalize("NFKD").replace(/[^\p{L}\p{N}]/gu, "").toLowerCase();
  const paired = typed.length === words.length && words.every(({ word }, i) => bare(word) === bare(typed[i]));
  return paired ? words.map((word, i) => ({ ...word, word: typed[i] })) : words;
}

function verdict(words) {
  const weak = words.filter(({ confidence }) => confidence < transcript.DOUBTFUL).map(({ word }) => `“${word}”`);
  if (!weak.length) return words.length ? "The audio supports every word." : "The text has no words.";
  const named = weak.length > MOST_NAMED ? [...weak.slice(0, MOST_NAMED), `${weak.length - MOST_NAMED} more`] : weak;
  return `The audio does not support ${new Intl.ListFormat("en", { type: "disjunction" }).format(named)}.`;
}

function comparison(yours, models) {
  const loss = `Loss ${yours.loss.toFixed(1)}`;
  if (models.loss === null || yours.normalized_text === models.normalized_text) return `${loss}.`;
  return `${loss}, against ${models.loss.toFixed(1)} for the model’s text; lower fits better.`;
}

function showEditor(open) {
  $("#editor").hidden = !open;
  if (open) $("#text").value = current.text;
  $(open ? "#text" : "#edit").focus();
}

function save(extension) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([formats[extension](current.words, current.heard.duration)]));
  link.download = `${current.file.name.replace(/\.[^.]*$/, "") || "transcript"}.${extension}`;
  link.click();
  setTimeout(URL.revokeObjectURL, 60_000, link.href);
}

function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

function open([file, ...others]) {
  if (others.length) complain("Drop one file at a time.");
  else if (file) attempt(() => transcribe(file));
}

$("#choose").onclick = () => $("#file").click();
$("#file").onchange = ({ target }) => {
  open(target.files);
  target.value = ""; // so that the same file can be chosen again
};
$("#sample").onclick = () => attempt(async () => transcribe(await api.sample()));
$("#record").onclick = () => {
  if (stopRecording) finishRecording();
  else if (!$("#record").ariaBusy) attempt(startRecording);
};
$("#cancel").onclick = () => {
  work.abort();
  work = new AbortController();
  $("#result").hidden = true;
  $("#choose").focus();
};
$("#edit").onclick = () => showEditor(true);
$("#back").onclick = () => showEditor(false);
$("#editor").onsubmit = (event) => {
  event.preventDefault();
  attempt(score);
};
$("#editor").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) attempt(score);
};
$("#restore").onclick = () => {
  showWords(current.heard);
  $("#verdict").hidden = true;
  $("#edit").focus();
};
for (const button of document.querySelectorAll("[data-save]")) button.onclick = () => save(button.dataset.save);

for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") open(event.dataTransfer.files);
  });
}

transcript.listen((word) => player.seek(word.start));
player.listen({
  onTime: transcript.light,
  onUnplayable: () => $("#facts").append(" · This browser cannot play the file."),
});
strip.followFactor();
attempt(strip.showBackend);
