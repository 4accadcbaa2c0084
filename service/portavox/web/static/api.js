// Calls to the server. A refusal for want of a key asks for one and tries again.

const STORED_KEY = "portavox-key";
const dialog = document.querySelector("#access");
let key = "";
try { key = sessionStorage.getItem(STORED_KEY) ?? ""; } catch { /* storage is switched off */ }

/** A failure whose message is for the user. `passing` means that the same request may yet succeed. */
export class Problem extends Error {
  constructor(message, passing = false) {
    super(message);
    this.passing = passing;
  }
}

export async function backend() {
  return (await (await call("v1/backends")).json()).data[0];
}

export async function transcribe(file, signal) {
  const fields = [["response_format", "verbose_json"], ["timestamp_granularities[]", "word"]];
  const reply = await post("v1/audio/transcriptions", file, fields, signal);
  const compute = /compute;dur=([\d.]+)/.exec(reply.headers.get("Server-Timing"));
  return { ...(await reply.json()), computeSeconds: compute ? compute[1] / 1000 : 0 };
}

export async function score(file, texts, signal) {
  const reply = await post("v1/audio/scores", file, texts.map((text) => ["text", text]), signal);
  return (await reply.json()).candidates;
}

export async function sample(signal) {
  return new File([await (await call("static/sample.wav", { signal })).blob()], "sample.wav");
}

/** An open WebSocket to /v1/realtime. */
export async function connect() {
  await backend(); // browsers do not say why a socket was refused, so settle the key first
  const address = new URL("v1/realtime", location.href).href.replace(/^http/, "ws");
  const token = encodeURIComponent(key).replaceAll("(", "%28").replaceAll(")", "%29");
  const socket = new WebSocket(address, key ? ["realtime", `openai-insecure-api-key.${token}`] : []);
  const refused = "The server refused a live session. It may be full, or a proxy may not pass WebSockets.";
  return new Promise((resolve, reject) => {
    socket.onopen = () => resolve(socket);
    socket.onerror = () => reject(new Problem(refused));
  });
}

function post(path, file, fields, signal) {
  const body = new FormData();
  for (const [name, value] of fields) body.append(name, value);
  body.append("file", file, "audio");
  return call(path, { method: "POST", body, signal });
}

async function call(path, options = {}) {
  for (;;) {
    const headers = key ? { Authorization: `Bearer ${key}` } : {};
    const reply = await fetch(path, { ...options, headers }).catch((error) => {
      if (error.name === "AbortError") throw error;
      throw new Problem("The server could not be reached, or the file could not be read.", true);
    });
    if (reply.ok) return reply;
    if (reply.status !== 401) throw await explain(reply);
    await askForKey();
  }
}

async function explain(reply) {
  const body = await reply.json().catch(() => null); // a proxy's errors are not JSON
  const message = body?.error?.message ?? `The server answered with status ${reply.status}.`;
  return new Problem(message, reply.status === 408 || reply.status === 429 || reply.status >= 500);
}

async function askForKey() {
  const field = dialog.querySelector("input");
  if (!dialog.open) {
    dialog.querySelector("#refused").hidden = !key;
    field.value = dialog.returnValue = "";
    dialog.showModal();
  }
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (!dialog.returnValue) throw new Problem("This server needs an API key.", true);
  key = field.value.trim();
  try { sessionStorage.setItem(STORED_KEY, key); } catch { /* it lasts until the page is left */ }
}
