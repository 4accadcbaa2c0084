// The waveform, and playback.

import { clock } from "./transcript.js";

const PITCH = 4; // pixels from one bar to the next
const PEAKS = 4000;
const LARGEST_DECODE = { bytes: 200e6, seconds: 1200 }; // browsers decode a file whole, in memory
const SKIP = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };

const audio = new Audio();
const canvas = document.querySelector("#wave canvas");
const slider = document.querySelector("#seek");
const button = document.querySelector("#play");
let peaks = [];
let duration = 0; // 0 while there is nothing to play
let listener = { onTime() {}, onUnplayable() {} };

export function listen(callbacks) {
  listener = callbacks;
}

export function reset() {
  audio.pause();
  URL.revokeObjectURL(audio.src);
  audio.removeAttribute("src");
  audio.load();
  peaks = [];
  duration = 0;
  button.ariaLabel = "Play";
  draw();
}

export async function load(file, seconds, words) {
  const address = (audio.src = URL.createObjectURL(file));
  duration = slider.max = seconds;
  button.disabled = slider.disabled = false;
  peaks = outline(words, seconds);
  draw();
  if (file.size > LARGEST_DECODE.bytes || seconds > LARGEST_DECODE.seconds) return;
  const decoded = await file.arrayBuffer()
    .then((bytes) => new OfflineAudioContext(1, 1, 8000).decodeAudioData(bytes))
    .catch(() => null);
  if (decoded && audio.src === address) {
    peaks = measure(decoded);
    draw();
  }
}

/** Add the microphone's latest level at the right-hand edge. */
export function addLevel(level, seconds) {
  peaks = [...Array(PEAKS).fill(0), ...peaks, level].slice(-Math.floor(canvas.clientWidth / PITCH));
  draw(seconds);
}

export function seek(seconds) {
  audio.currentTime = Math.min(Math.max(seconds, 0), duration);
  draw();
}

function measure(buffer) {
  const found = new Float32Array(Math.min(PEAKS, buffer.length));
  for (let channel = 0; channel < buffer.numberOfChannels; channel++) {
    const samples = buffer.getChannelData(channel);
    for (let i = 0; i < samples.length; i++) {
      const place = Math.floor((i * found.length) / samples.length);
      found[place] = Math.max(found[place], Math.abs(samples[i]));
    }
  }
  return found;
}

/** Where the words are: the stand-in for a waveform that the browser cannot decode. */
function outline(words, seconds) {
  const found = new Float32Array(PEAKS);
  for (const { start, end } of words) found.fill(0.06, (PEAKS * start) / seconds, (PEAKS * end) / seconds + 1);
  return found;
}

export function draw(recorded) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  const { color, borderTopColor } = getComputedStyle(canvas);
  const time = duration ? audio.currentTime : 0;
  const bars = Math.floor(width / PITCH);
  const played = recorded ? bars : (bars * time) / duration;
  const loudest = Math.max(0.2, ...peaks);
  context.scale(devicePixelRatio, devicePixelRatio);
  for (let bar = 0; bar < bars; bar++) {
    const first = Math.floor((bar * peaks.length) / bars);
    const share = peaks.slice(first, Math.max(first + 1, ((bar + 1) * peaks.length) / bars));
    const size = Math.max(2, height * (Math.max(0, ...share) / loudest) ** 0.6); // nearer to how loud it sounds
    context.fillStyle = bar < played ? color : borderTopColor;
    context.beginPath();
    context.roundRect(bar * PITCH, (height - size) / 2, PITCH - 1.5, size, 2);
    context.fill();
  }
  slider.value = time;
  slider.ariaValueText = `${clock(time)} of ${clock(duration)}`;
  document.querySelector("#clock").textContent = clock(recorded ?? time);
  if (duration) listener.onTime(time, !audio.paused);
}

function animate() {
  draw();
  button.ariaLabel = audio.paused ? "Play" : "Pause";
  if (!audio.paused) requestAnimationFrame(animate);
}

audio.onplay = animate;
audio.onerror = () => {
  button.disabled = slider.disabled = true;
  listener.onUnplayable();
};
button.onclick = () => (audio.paused ? audio.play().catch(() => { /* `onerror` tells */ }) : audio.pause());
slider.oninput = () => seek(Number(slider.value));
slider.onkeydown = (event) => {
  if (!(event.key in SKIP)) return;
  event.preventDefault();
  seek(audio.currentTime + SKIP[event.key] * Math.min(5, duration / 10));
};
new ResizeObserver(() => draw()).observe(canvas);
matchMedia("(prefers-color-scheme: dark)").onchange = () => draw();
