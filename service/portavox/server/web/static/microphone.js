// Streams the microphone to /v1/listen, and keeps the audio for playback.

import { connect } from "./api.js";
import { UserError } from "./errors.js";
import { RATE, wav } from "./wav.js";
import { joinTexts } from "./words.js";

const CHUNK_SAMPLES = 800;
const ERROR_MESSAGES = {
  NotAllowedError: "The browser was not allowed to use the microphone. Allow it in this site's settings.",
  NotFoundError: "No microphone was found.",
};

/**
 * Start recording, and return a function that stops and gives the recording as a WAV file.
 * `onText(text, start, end, interim)` takes a turn's final text so far, and the interim text after it, whenever either changes.
 * `onBreak(message)` means the session broke.
 */
export async function record({ model, language, keywords, numbers, fillers, replace, redact }, { onLevel, onText, onBreak }) {
  const stream = await openMicrophone();
  const context = new AudioContext();
  const chunks = [];
  const recorded = () => (chunks.length * CHUNK_SAMPLES) / RATE;
  let socket;
  const release = () => {
    stream.getTracks().forEach((track) => track.stop());
    context.close();
    if (socket) socket.onclose = socket.onmessage = null;
    socket?.close();
  };
  try {
    const capture = await createCaptureNode(context, stream);
    socket = await connect({
      encoding: "linear16",
      sample_rate: RATE,
      interim_results: true,
      model,
      language,
      numerals: numbers && String(numbers === "digits"),
      filler_words: fillers && String(fillers === "keep"),
      redact,
    });
    // These stay out of the URL, which a proxy may log and limit.
    socket.send(JSON.stringify({ type: "Configure", keyterm: keywords, "replace[]": replace }));
    const keepInterim = handleMessages(socket, onText, onBreak);
    capture.port.onmessage = ({ data }) => {
      chunks.push(data);
      if (socket.readyState === WebSocket.OPEN) socket.send(data);
      onLevel(Math.max(...data) / 32768, recorded());
    };
    stream.getTracks()[0].onended = () => onBreak("The microphone was disconnected.");
    return () => {
      capture.port.onmessage = null;
      release();
      keepInterim();
      return wav("Recording.wav", chunks);
    };
  } catch (error) {
    release();
    throw error;
  }
}

async function openMicrophone() {
  if (!navigator.mediaDevices) throw new UserError("Browsers offer the microphone only over HTTPS or on localhost.");
  return navigator.mediaDevices.getUserMedia({ audio: true }).catch((error) => {
    throw new UserError(ERROR_MESSAGES[error.name] ?? "The microphone could not be started. Is another program using it?");
  });
}

/** Return a node that posts 16 kHz samples. Not every browser records at a requested rate, so it filters and resamples. */
async function createCaptureNode(context, stream) {
  await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
  const capture = new AudioWorkletNode(context, "capture", {
    numberOfOutputs: 0,
    channelCount: 1,
    channelCountMode: "explicit",
    processorOptions: { rate: RATE, chunkSamples: CHUNK_SAMPLES },
  });
  const lowPass = () => new BiquadFilterNode(context, { frequency: 0.45 * RATE, Q: -1 });
  context.createMediaStreamSource(stream).connect(lowPass()).connect(lowPass()).connect(capture);
  await context.resume();
  return capture;
}

/** Pass on the server's results. Return a function that makes the last interim text final, for when no more can come. */
function handleMessages(socket, onText, onBreak) {
  let turn = null; // { text, start, end, interim }
  socket.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    if (message.type === "Error") onBreak(message.description);
    if (message.type !== "Results") return;
    const [{ transcript }] = message.channel.alternatives;
    turn ??= { text: "", start: message.start };
    turn.end = message.start + message.duration;
    if (message.is_final) turn.text = joinTexts(turn.text, transcript);
    turn.interim = message.is_final ? "" : transcript;
    onText(turn.text, turn.start, turn.end, turn.interim);
    if (message.speech_final) turn = null;
  };
  socket.onclose = () => onBreak("The live connection to the server was lost.");
  return () => turn?.interim && onText(joinTexts(turn.text, turn.interim), turn.start, turn.end);
}
