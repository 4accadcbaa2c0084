// Shows the server's model, device and real-time factor.

import * as api from "./api.js";

const POLL_MS = 2000;
const BACKENDS = { rocm: "ROCm" };
let before = { start: null, sum: 0, count: 0 };
let hasMetrics = true;

function show(id, text) {
  document.getElementById(id).textContent = text;
}

/** Show the picked model's backend. An ensemble has none of its own, so it shows the first model's. */
export async function showBackend(picked) {
  const all = await api.backends();
  const { model, backend, name, precision } = all.find(({ model }) => model === picked) ?? all[0];
  show("model", picked || model);
  show("backend", BACKENDS[backend] ?? backend.toUpperCase());
  show("device", name);
  show("precision", precision.toUpperCase());
}

/** Show the real-time factor of this page's own upload, if a gateway hides /metrics. */
export function showOwnFactor(factor) {
  if (!hasMetrics) showFactor(factor);
}

function showFactor(factor) {
  if (!(factor > 0 && Number.isFinite(factor))) return;
  show("factor", factor.toPrecision(2));
  show("speed", `${(1 / factor).toFixed(factor > 0.1 ? 1 : 0)}× real time`);
}

/** Poll /metrics, and show the real-time factor of all clients' recent batches. */
export async function followFactor() {
  if (!document.hidden) {
    const reply = await fetch("metrics").catch(() => null);
    hasMetrics = !(reply?.status >= 400 && reply.status < 500);
    if (!hasMetrics) return;
    if (reply?.ok) update(await reply.text().catch(() => ""));
  }
  setTimeout(followFactor, POLL_MS);
}

function update(metrics) {
  const series = (name) => [...metrics.matchAll(new RegExp(`^${name}\\b.* (\\S+)$`, "gm"))];
  const read = (name) => series(name).reduce((sum, [, value]) => sum + Number(value), 0);
  const now = {
    start: read("process_start_time_seconds"),
    sum: read("portavox_real_time_factor_sum"),
    count: read("portavox_real_time_factor_count"),
  };
  const base = now.start === before.start ? before : { sum: 0, count: 0 }; // a restarted server counts from zero
  showFactor((now.sum - base.sum) / (now.count - base.count));
  before = now;
}
