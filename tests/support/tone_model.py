"""Teaches the tiny transducer three tones, and to behave as Parakeet-EOU does.

It gives each word a little after its end and <EOU> after a silence, and from then on says nothing.
"""

import numpy as np
import torch

from perf.checkpoints.asr import make_model
from tests.support.listening import PITCHES, quiet, tones

FRAME_SECS = 0.08
_FRAMES, _WORD_DELAY, _EOU_DELAY = 36, 2, 6
_EXAMPLES, _STEPS = 320, 400


def build_tone_model(folder):
    model, rng = make_model(folder, xscaling=False), np.random.default_rng(0)
    waves, scripts = zip(*(_example(model, rng) for _ in range(_EXAMPLES)), strict=True)
    embedded, lengths = _embed(model, torch.from_numpy(np.float32(waves)))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=_STEPS)
    with torch.enable_grad():
        for _ in range(_STEPS):
            batch = rng.choice(_EXAMPLES, 16, replace=False)
            optimizer.zero_grad()
            _loss(model, embedded[batch], lengths[batch], [scripts[index] for index in batch]).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            schedule.step()
    model.save_to(str(folder / "tones.nemo"))
    return folder / "tones.nemo"


@torch.no_grad()
def _embed(model, signal):
    """The subsampling is slow to train, so it stays random, with its output standardised."""
    features, lengths = model.preprocessor(input_signal=signal, length=torch.full((len(signal),), signal.shape[1]))
    embedded, lengths = model.encoder.pre_encode(x=features.transpose(1, 2), lengths=lengths)
    deviation, mean = torch.std_mean(embedded[:, 2:-2], dim=(0, 1))
    layer = model.encoder.pre_encode.out
    layer.weight /= deviation[:, None]
    layer.bias.sub_(mean).div_(deviation)
    return (embedded - mean) / deviation, lengths


def _example(model, rng):
    """Audio, and the token that is due at each frame that has one."""
    words = rng.permutation(list(PITCHES))[: rng.integers(0, 4)]
    pieces, script = [quiet(rng.uniform(0.02, 0.7), rng)], {}
    for word in words:
        pieces.append(tones(word, rng.uniform(0.25, 0.4)))
        frame = round(sum(map(len, pieces)) / 16000 / FRAME_SECS)
        script[frame + _WORD_DELAY] = model.tokenizer.token_to_id(f"▁{word}")
        pieces.append(quiet(rng.choice([0, 0, 0.16]), rng))
    if script:
        script[frame + _EOU_DELAY] = model.tokenizer.token_to_id("<EOU>")
        pieces += [quiet(0.6, rng), tones("low mid") * rng.integers(2)]
    return np.concatenate([*pieces, quiet(3, rng)])[: int(_FRAMES * FRAME_SECS * 16000)], script


def _loss(model, embedded, lengths, scripts):
    """Cross-entropy along the one right path through the transducer's lattice."""
    blank = model.decoder.blank_idx
    labels = torch.tensor([[*script.values(), *[blank] * (4 - len(script))] for script in scripts])
    encoded, _ = model.encoder(audio_signal=embedded, length=lengths, bypass_pre_encode=True)
    predicted, _ = model.decoder.predict(labels, add_sos=True)
    lattice = model.joint.joint(encoded.transpose(1, 2), predicted)
    path = []
    for row, script in enumerate(scripts):
        given = 0
        for frame in range(_FRAMES):
            if frame in script:
                path.append((row, frame, given, script[frame]))
                given += 1
            path.append((row, frame, given, blank))
    rows, frames, counts, targets = torch.tensor(path).T
    weights = torch.where(targets == blank, 1.0, 4.0)
    return (
        torch.nn.functional.cross_entropy(lattice[rows, frames, counts], targets, reduction="none") * weights
    ).mean()
