"""Sums up the silent part of Whisper's window in a few keys, once, when a model is converted."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from rtvoice.audio import Wave
from rtvoice.workers.mel import DYNAMIC_RANGE
from rtvoice.workers.stt.whisper_encoder import GROUPS, PEAK, SILENCE, EncoderGraph, Indices


def save_silence(folder: Path, positions: int) -> None:
    """Encode an empty window, and average each attention's keys and values over groups of like keys.

    A group's weight depends on where the speech ends, so each position's group is saved in its place.
    """
    graph = EncoderGraph(folder, None)
    quiet = np.full((graph.bins, 2 * positions), PEAK - DYNAMIC_RANGE, np.float32)
    whole = graph.run(quiet, np.arange(positions), graph.nothing, graph.nothing)
    silence: dict[str, Indices | Wave] = {}
    for attention in (name.removesuffix("keys") for name in whole if "keys" in name):
        silence[f"{attention}weights"] = groups = _group(np.hstack(whole[f"{attention}keys"][0]))
        silence |= {attention + part: _averaging(groups) @ whole[attention + part] for part in ("keys", "values")}
    np.savez(folder / SILENCE, allow_pickle=False, **silence)


def _group(points: Wave) -> Indices:
    """By k-means, from the points that lie furthest apart: the few odd ones draw much of the attention."""

    def distances(centres: Wave) -> Wave:
        result: Wave = squares + np.square(centres).sum(axis=1) - 2 * points @ centres.T
        return result

    squares = np.square(points).sum(axis=1, keepdims=True)
    nearest = distances(points[:1])
    while nearest.shape[1] < GROUPS:
        nearest = np.hstack([nearest, distances(points[[nearest.min(axis=1).argmax()]])])
    for _ in range(4):
        nearest = distances(_averaging(nearest.argmin(axis=1)) @ points)
    groups: Indices = nearest.argmin(axis=1)
    return groups


def _averaging(groups: Indices) -> Wave:
    members = np.eye(GROUPS, dtype=np.float32)[:, groups]
    return np.asarray(members / np.maximum(members.sum(axis=1, keepdims=True), 1), np.float32)
