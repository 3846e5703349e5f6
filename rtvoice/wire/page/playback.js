// An AudioWorklet that plays the 16-bit blocks it is posted. A null drops what is queued.
const ENOUGH = 0.06 * sampleRate; // the server opens a reply with 80 ms, so that one starts at once
const LONGEST_WAIT = 0.02 * sampleRate; // for more, when there is less
const DECAY = Math.exp(-1 / (0.001 * sampleRate)); // a step to zero would click

class Playback extends AudioWorkletProcessor {
  blocks = [];
  at = 0;
  queued = 0;
  waited = 0;
  playing = false;
  last = 0;

  constructor() {
    super();
    this.port.onmessage = ({ data }) => {
      if (!data) this.empty();
      else if (data.length) {
        this.blocks.push(data);
        this.queued += data.length;
      }
    };
  }

  empty() {
    this.blocks.length = this.at = this.queued = this.waited = 0;
    this.playing = false;
  }

  next() {
    const sample = this.blocks[0][this.at++] / 32768;
    if (--this.queued === 0) this.empty();
    else if (this.at === this.blocks[0].length) {
      this.blocks.shift();
      this.at = 0;
    }
    return sample;
  }

  process(inputs, [[channel]]) {
    if (this.queued && !this.playing) {
      this.playing = this.queued >= ENOUGH || this.waited >= LONGEST_WAIT;
      this.waited += channel.length;
    }
    for (let i = 0; i < channel.length; i++) channel[i] = this.last = this.playing ? this.next() : this.last * DECAY;
    if (Math.abs(this.last) < 1e-6) this.last = 0;
    return true;
  }
}

registerProcessor("playback", Playback);
