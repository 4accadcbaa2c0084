// Writes 16-bit WAV files.

export const RATE = 16000; // Hz; the models' sample rate

/** Return a WAV file of `chunks`, which are Int16Arrays with the channels interleaved. */
export function wav(name, chunks, channels = 1) {
  const size = chunks.reduce((sum, chunk) => sum + chunk.byteLength, 0);
  const [long, short] = [Uint32Array, Uint16Array].map((kind) => (...values) => kind.of(...values));
  const format = [short(1, channels), long(RATE, 2 * channels * RATE), short(2 * channels, 16)];
  const head = ["RIFF", long(36 + size), "WAVEfmt ", long(16), ...format, "data", long(size)];
  return new File([...head, ...chunks], name, { type: "audio/wav" });
}
