const FLOOR_DB = -60;
const CEILING_DB = -10;

/** Passes audio through, and says how loud it is. */
export class Level extends AnalyserNode {
  #samples = new Float32Array(this.fftSize);

  constructor(context) {
    super(context, { fftSize: 1024 });
  }

  /** From 0 to 1. */
  read() {
    this.getFloatTimeDomainData(this.#samples);
    const power = this.#samples.reduce((sum, sample) => sum + sample * sample, 0) / this.#samples.length;
    return Math.max(0, Math.min(1, (10 * Math.log10(power) - FLOOR_DB) / (CEILING_DB - FLOOR_DB)));
  }
}
