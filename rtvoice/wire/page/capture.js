// An AudioWorklet that posts the microphone as 16-bit blocks of 20 ms.
class Capture extends AudioWorkletProcessor {
  block = new Int16Array(Math.round(sampleRate / 50));
  filled = 0;

  process([[channel = []]]) {
    for (const sample of channel) {
      this.block[this.filled++] = Math.max(-1, Math.min(1, sample)) * 32767;
      if (this.filled === this.block.length) {
        this.port.postMessage(this.block);
        this.filled = 0;
      }
    }
    return true;
  }
}

registerProcessor("capture", Capture);
