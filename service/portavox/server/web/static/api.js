// Calls the server's API. After a 401 it asks the user for an API key, and tries again.

const STORED_KEY = "portavox-key";
const dialog = document.querySelector("#access");
let key = "";
try { key = sessionStorage.getItem(STORED_KEY) ?? ""; } catch { /* storage is switched off */ }

/** A failure whose message is shown to the user. `isRetryable` means that the same request may yet succeed. */
export class UserError extends Error {
  constructor(message, isRetryable = false) {
    super(message);
    this.isRetryable = isRetryable;
  }
}

export async function backends() {
  return JSON.parse(await call("v1/backends")).data;
}

/** Return the server's models, the default first. */
export async function models() {
  return JSON.parse(await call("v1/models")).data;
}

/** Return the verbose_json reply, with the `seconds` that it took after the upload. `onSegments` gets each batch of deltas. */
export async function transcribe(file, { hints, signal, onSent }, onSegments) {
  const fields = { ...hints, stream: true, response_format: "verbose_json", timestamp_granularities: ["word", "segment"] };
  let [read, last, sent] = [0, null, performance.now()];
  await call("v1/audio/transcriptions", {
    body: form(file, fields),
    signal,
    onSent(fraction) {
      sent = performance.now();
      onSent(fraction);
    },
    onText(text) {
      const whole = text.slice(read, text.lastIndexOf("\n") + 1);
      read += whole.length;
      const events = whole.split("\n").filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice(5)));
      const deltas = events.filter(({ words, type }) => words && type !== "transcript.text.done");
      last = events.at(-1) ?? last;
      if (deltas.length) onSegments(deltas);
    },
  });
  if (last?.type !== "transcript.text.done") throw new UserError(last?.error?.message ?? "The reply was cut short.");
  return { ...last, seconds: (performance.now() - sent) / 1000 };
}

export async function align(file, words, { hints, ...request }) {
  const body = form(file, { model: hints.model, language: hints.language, text: words.join(" ") });
  return JSON.parse(await call("v1/audio/alignments", { body, ...request }));
}

export function subtitles(timedWords, format, layout) {
  return call("v1/subtitles", { body: form(new Blob([JSON.stringify(timedWords)]), { response_format: format, ...layout }) });
}

export async function sample() {
  return new File([await call("static/sample.wav", { responseType: "blob" })], "sample.wav");
}

/** Return an open WebSocket to /v1/realtime. */
export async function connect() {
  await backends(); // browsers do not say why a socket was refused, so check the key over HTTP first
  const address = new URL("v1/realtime", location.href).href.replace(/^http/, "ws");
  const token = encodeURIComponent(key).replaceAll("(", "%28").replaceAll(")", "%29");
  const socket = new WebSocket(address, key ? ["realtime", `openai-insecure-api-key.${token}`] : []);
  const refused = "The server refused a live session. It may be full, or a proxy may not pass WebSockets.";
  return new Promise((resolve, reject) => {
    socket.onopen = () => resolve(socket);
    socket.onerror = () => reject(new UserError(refused));
  });
}

function form(file, fields) {
  const body = new FormData();
  for (const [name, values] of Object.entries(fields)) for (const value of [values].flat()) body.append(name, value);
  body.append("file", file, "upload");
  return body;
}

async function call(path, options = {}) {
  for (;;) {
    const { status, response } = await send(path, options);
    if (status === 200) return response;
    if (status !== 401) throw errorFor(status, response);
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
  key = field.value.trim();
  try { sessionStorage.setItem(STORED_KEY, key); } catch { /* storage is switched off, so the key lasts only until the page is left */ }
}
