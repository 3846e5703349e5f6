"""How well and how soon a voice speaks: sentences go through the chunker and the TTS stage, then to Whisper.

python perf/voices.py --set tts.type=nemo --set tts.model=kokoro --set tts.sub_model_id=bf_emma
"""

from __future__ import annotations

import argparse
import time
from contextlib import closing

import jiwer
import numpy as np
import soxr
from whisper_normalizer.english import EnglishTextNormalizer

from common.report import print_table, verdict
from rtvoice.audio import MIC_RATE, Pcm, to_wave
from rtvoice.config.loading import load_config
from rtvoice.config.schema import Config
from rtvoice.ipc.ring import Ring
from rtvoice.messages import AudioWritten, Synthesize
from rtvoice.text.chunker import Chunker
from rtvoice.text.language import language_for
from rtvoice.workers.stt.stage import transcribe_whole
from rtvoice.workers.stt.whisper import Whisper
from rtvoice.workers.tts.stage import TtsStage

SENTENCES = """\
Hello, thank you for calling the booking line.
Your appointment has been moved to next Wednesday.
I'm afraid the last train leaves before midnight.
There is a small supermarket just behind the station.
Shall I read the address back to you?
Yes, breakfast is included, but parking costs extra.
It will be cold and windy tonight, so take a warm coat.
Unplug the cable and wait until the screen goes dark.
You have 2 new messages and 6 missed calls.
No, you don't have to sign anything.
I can't see any payment from last month.
The library holds a reading group for children every Saturday.
Actually, there may be a cheaper way to do it.
Chop the onions finely, then fry them in a little butter.
He worked as a teacher before he opened the shop.
What name should I put on the reservation?
A return ticket costs $18.75, and children travel free.
Sorry about the delay, I am checking that for you now.
Many customers prefer to collect their orders in person.
If the pain gets worse, stop the exercise and speak to a nurse.
That must have been a very long day for you.
The apartment has two bedrooms and a large balcony.
Our driver will meet you outside the main entrance.
Don't forget to water the plants while they are away.
Some birds fly thousands of miles without resting.
Certainly, let me look that up.
About 40% of the seats are still available.
The meeting was postponed because the manager was ill.
Take the elevator to the third floor and ask at the desk.
I have updated your number, and a code is on its way.
Is there anything else you would like to know?
Take care, and enjoy the rest of your evening.""".splitlines()


def speak(stage: TtsStage, ring: Ring, config: Config, text: str) -> tuple[Pcm, float, float, float]:
    """The audio, and the seconds until its start, until its end, and for which a player would have run dry."""
    chunker = Chunker(language_for(config.language))
    pieces, started = [], time.perf_counter()
    first = plays_until = dry = 0.0
    for words in chunker.feed(text) + chunker.flush():
        for result in stage.run(Synthesize(1, words, config.tts.speed, config.tts.voice)):
            if isinstance(result, AudioWritten):
                now = time.perf_counter() - started
                first = first or now
                dry += max(0, now - plays_until) if pieces else 0
                pieces.append(ring.read(result.start, result.end))
                ring.release(result.end)
                plays_until = max(plays_until, now) + len(pieces[-1]) / config.transport.audio_out_sample_rate
    return np.concatenate(pieces), first, time.perf_counter() - started, dry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--config", default="default")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    config = load_config(arguments.config, arguments.set)
    with closing(Ring.create(1 << 21)) as ring, closing(TtsStage(config, ring.name)) as stage:
        audio, first, total, dry = zip(*(speak(stage, ring, config, text) for text in SENTENCES), strict=True)
    rate, whisper, normalise = config.transport.audio_out_sample_rate, Whisper(load_config()), EnglishTextNormalizer()
    heard = [normalise(transcribe_whole(whisper, soxr.resample(to_wave(pcm), rate, MIC_RATE))) for pcm in audio]
    said = list(map(normalise, SENTENCES))
    for reference, text in zip(said, heard, strict=True):
        if reference != text:
            print(f"said:  {reference}\nheard: {text}")
    wer = jiwer.wer(said, heard)
    rows = [
        ["Word errors", f"{wer:.1%}", verdict("under 10%", wer < 0.1)],
        ["First audio, p50 / p95", "{:.0f} / {:.0f} ms".format(*np.percentile(first, [50, 95]) * 1000), ""],
        ["Real-time factor", f"{sum(total) / (sum(map(len, audio)) / rate):.2f}", ""],
        ["Sentences with a gap", f"{np.count_nonzero(dry)} of {len(dry)}, at most {max(dry) * 1000:.0f} ms", ""],
    ]
    print_table([stage.description, "Result", "Target"], rows)


if __name__ == "__main__":
    main()
