// Calls the server's API. After a 401 it asks the user for an API key, and tries again.

import { UserError } from "./errors.js";

const STORED_KEY = "portavox-key";
const dialog = document.querySelector("#access");
let key = "";
let isKeyNew = false;
let keyListener = () => {};
try { key = sessionStorage.getItem(STORED_KEY) ?? ""; } catch { /* storage is switched off */ }

/** Have `callback` called when the server has first accepted a key that the user gave. */
export function onNewKey(callback) {
  keyListener = callback;
}

export async function backends() {
  return JSON.parse(await call("v1/backends")).data;
}

/** Return the server's models, the default first. */
export async function models() {
  return JSON.parse(await call("v1/models")).data;
}

/** Return the verbose_json reply, with the `seconds` that it took after the upload. `onSegments` gets each batch of deltas. */
export async function transcribe(file, { translate, ...options }, signal, onProgress, onSegments) {
  let sent = performance.now();
  const onSent = (fraction) => {
    sent = performance.now();
    onProgress(fraction);
  };
  const fields = { ...options, response_format: "verbose_json" };
  const reply = translate
    ? JSON.parse(await call("v1/audio/translations", { body: form(file, fields), signal, onSent }))
    : await streamTranscription(file, fields, { signal, onSent }, onSegments);
  return { ...reply, seconds: (performance.now() - sent) / 1000 };
}

export async function align(file, { text, keepsLines }, { model, language, track }, signal, onSent) {
  const body = form(file, { model, language, track, text, keep_lines: keepsLines || "" });
  return JSON.parse(await call("v1/audio/alignments", { body, signal, onSent }));
}

/** Return a script file as { text, keepsLines }. The server finds its encoding, and removes its markup. */
export async function readScript(file) {
  const { text, keep_lines: keepsLines } = JSON.parse(await call("v1/scripts", { body: form(file, {}, file.name) }));
  return { text, keepsLines };
}

export function subtitles(timedCues, format, layout, request = {}) {
  return call("v1/subtitles", { body: form(new Blob([JSON.stringify(timedCues)]), { response_format: format, ...layout }), ...request });
}

/** Return the cues as they are shown on screen. The user has not asked for them, so they are not asked for a key. */
export async function cues(timedCues, layout, signal) {
  return JSON.parse(await subtitles(timedCues, "json", layout, { signal, mayAskForKey: false })).cues;
}

export async function sample() {
  return new File([await call("static/sample.wav", { responseType: "blob" })], "sample.wav");
}

/** Return an open WebSocket to /v1/listen, with the options in `fields` that are not empty. */
export async function connect(fields) {
  await backends(); // browsers do not say why a socket was refused, so check the key over HTTP first
  const address = new URL(`v1/listen?${new URLSearchParams(entriesOf(fields))}`, location.href).href.replace(/^http/, "ws");
  const token = encodeURIComponent(key).replaceAll("(", "%28").replaceAll(")", "%29");
  const socket = new WebSocket(address, key ? ["token", token] : []);
  const refused = "The server refused a live session. It may be full, or a proxy may not pass WebSockets.";
  return new Promise((resolve, reject) => {
    socket.onopen = () => resolve(socket);
    socket.onerror = () => reject(new UserError(refused));
  });
}

/** Return a stream's last event, which holds the whole reply. */
async function streamTranscription(file, fields, request, onSegments) {
  let [read, last] = [0, null];
  await call("v1/audio/transcriptions", {
    ...request,
    body: form(file, { ...fields, stream: true, timestamp_granularities: ["word", "segment"] }),
    onText(text) {
      const whole = text.slice(read, text.lastIndexOf("\n") + 1);
      read += whole.length;
      const events = whole.split("\n").filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice(5)));
      const deltas = events.filter(({ words, type }) => words?.length && type !== "transcript.text.done");
      last = events.at(-1) ?? last;
      if (deltas.length) onSegments(deltas);
    },
  });
  if (last?.type !== "transcript.text.done") throw new UserError(last?.error?.message ?? "The reply was cut short.");
  return last;
}

/** Return a form without the fields that are empty. */
function form(file, fields, fileName = "upload") {
  const body = new FormData();
  for (const [name, value] of entriesOf(fields)) body.append(name, value);
  body.append("file", file, fileName);
  return body;
}

/** Return a [name, value] for each value of each field, which may be a list, unless it is empty. */
function entriesOf(fields) {
  return Object.entries(fields).flatMap(([name, values]) => [values].flat().filter(Boolean).map((value) => [name, value]));
}

async function call(path, { mayAskForKey = true, ...request } = {}) {
  for (;;) {
    const { status, response } = await send(path, request);
    if (isKeyNew && status !== 401 && path.startsWith("v1/")) {
      isKeyNew = false;
      keyListener();
    }
    if (status === 200) return response;
    if (status !== 401 || !mayAskForKey) throw errorFor(status, response);
    await askForKey();
  }
}

/** Send one request. It uses XMLHttpRequest because `fetch` cannot report an upload's progress. */
function send(path, { body, signal, onSent, onText, responseType = "text" }) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const request = Object.assign(new XMLHttpRequest(), { responseType });
    const pass = () => request.status === 200 && onText?.(request.response);
    request.open(body ? "POST" : "GET", path);
    if (key) request.setRequestHeader("Authorization", `Bearer ${key}`);
    request.upload.onprogress = ({ loaded, total }) => onSent?.(loaded / total);
    request.onprogress = pass;
    request.onload = () => {
      pass();
      resolve(request);
    };
    request.onerror = () => reject(new UserError("The server could not be reached, or the file could not be read.", true));
    request.onabort = () => reject(new DOMException("Cancelled", "AbortError"));
    signal?.addEventListener("abort", () => request.abort());
    request.send(body);
  });
}

function errorFor(status, body) {
  let message = `The server answered with status ${status}.`;
  try { message = JSON.parse(body).error.message; } catch { /* a proxy's error need not be JSON */ }
  return new UserError(message, status === 408 || status === 429 || status >= 500);
}

async function askForKey() {
  const field = dialog.querySelector("input");
  if (!dialog.open) {
    dialog.querySelector("#refused").hidden = !key;
    field.value = dialog.returnValue = "";
    dialog.showModal();
  }
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (!dialog.returnValue) throw new UserError("This server needs an API key.", true);
  [key, isKeyNew] = [field.value.trim(), true];
  try { sessionStorage.setItem(STORED_KEY, key); } catch { /* storage is switched off, so the key lasts only until the page is left */ }
}
