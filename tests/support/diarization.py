"""Speaks to a diarization worker as the front does."""

from rtvoice.audio import MIC_RATE, to_pcm
from rtvoice.frames import new_id
from rtvoice.messages import Diarize

STAGE = "diar.stage:DiarStage"


async def answers(worker, audio, epoch, every=MIC_RATE):
    """Says one turn, and returns who the worker took it for after each `every` samples and at the end."""
    start, speakers = worker.ring.end, []
    for offset in range(0, len(audio), every):
        end = worker.ring.write(to_pcm(audio[offset : offset + every]))
        speakers.append((await worker.ask(Diarize(new_id(), start, end, epoch))).speaker)
    return speakers


async def labels(worker, *turns):
    """Each turn's last answer, in a conversation of their own."""
    epoch = new_id()
    return [(await answers(worker, turn, epoch))[-1] for turn in turns]
