// Runs on the audio thread, and posts the microphone's sound as 16-bit samples at the rate it is given.

registerProcessor("capture", class extends AudioWorkletProcessor {
  constructor({ processorOptions: { rate, chunkSamples } }) {
    super();
    this.stride = sampleRate / rate;
    this.chunk = new Int16Array(chunkSamples);
    this.filled = this.previous = this.offset = 0;
  }

  process([[samples = []]]) {
    for (const sample of samples) {
      for (; this.offset < 1; this.offset += this.stride) {
        const between = this.previous + this.offset * (sample - this.previous);
        this.chunk[this.filled++] = 32767 * Math.max(-1, Math.min(1, between));
        if (this.filled === this.chunk.length) {
          this.port.postMessage(this.chunk.slice());
          this.filled = 0;
        }
      }
      this.offset -= 1;
      this.previous = sample;
    }
    return true;
  }
});
