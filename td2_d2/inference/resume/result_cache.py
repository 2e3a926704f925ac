"""Caching the networks' results, so that an interrupted video can be resumed.

A resumed video passes through every stage again, but the networks' results come from the journal.
So each stage reaches exactly the state that it had, and no stage needs to save its state.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from ...data.windows import Window
from ...io.serialization.journal import Journal
from ...io.serialization.packing import build_graph_from_fields
from ...modeling.scoring import ScoreFunction
from ...structures import FrameBatch, VideoSceneGraph
from ...structures.clip import ClipFeatures
from ...utils.fingerprint import hash_values
from ..detection.stage import DetectFunction
from ..open_vocabulary.pair_crops import EmbedFunction

type EncodeFunction = Callable[[FrameBatch], ClipFeatures]

_DETECTIONS, _EMBEDDINGS, _FEATURES = "cache detections", "cache embeddings", "cache features"
_SCORES, _WINDOWS = "cache scores", "cache windows"
_UNCACHED_WINDOWS = 8  # a boxes-only model scores a short video faster than it stores the scores
_LARGE_TENSORS = ("appearance", "union")


class ResultCache:
    """Wraps each network's function. This base class caches nothing."""

    def wrap_detector(self, detect: DetectFunction) -> DetectFunction:
        return detect

    def wrap_embedder(self, embed: EmbedFunction) -> EmbedFunction:
        return embed

    def wrap_encoder(self, encode: EncodeFunction) -> EncodeFunction:
        return encode

    def wrap_scorer(self, score: ScoreFunction) -> ScoreFunction:
        return score


NO_CACHE = ResultCache()


class JournalCache(ResultCache):
    """Stores the results of one video.

    Args:
        journal: the video's journal.
        reads_pixels: whether the model's encoder does. If not, recomputing its scores is cheap.
    """

    def __init__(self, journal: Journal, reads_pixels: bool) -> None:
        self._journal, self._reads_pixels = journal, reads_pixels
        self._window_count = 0
        # Earlier frames are only in windows whose scores are stored.
        self._first_needed_frame = max(journal.list_entry_numbers(_WINDOWS), default=0)

    def wrap_detector(self, detect: DetectFunction) -> DetectFunction:
        def detect_cached(
            frames: Sequence[FrameBatch], is_photograph: bool
        ) -> list[VideoSceneGraph]:
            numbers = [int(frame.frame_number[0]) for frame in frames]
            stored = [self._journal.get_entry(_DETECTIONS, number) for number in numbers]
            graphs = [fields and build_graph_from_fields(fields) for fields in stored]
            if None in stored:
                for index, graph in enumerate(detect(frames, is_photograph)):
                    if stored[index] is None:
                        self._journal.put_entry(_DETECTIONS, graph, numbers[index])
                        graphs[index] = graph
            return graphs

        return detect_cached

    def wrap_embedder(self, embed: EmbedFunction) -> EmbedFunction:
        def embed_cached(images: Sequence[np.ndarray]) -> np.ndarray:
            key = int(hash_values(images)[:15], 16)  # fits SQLite's integers
            if (embeddings := self._journal.get_entry(_EMBEDDINGS, key)) is None:
                self._journal.put_entry(_EMBEDDINGS, embeddings := embed(images), key)
            return embeddings

        return embed_cached

    def _read_features(self, frames: FrameBatch) -> ClipFeatures | None:
        """Return features that no uncached window needs, with zeros for their large tensors."""
        if frames.frame_number[-1] >= self._first_needed_frame:
            return None
        fields, layouts = self._journal.get_entry(_FEATURES, int(frames.frame_number[0])) or (
            None,
            {},
        )
        if not fields or not np.array_equal(fields["frame_number"], frames.frame_number):
            return None  # another device has another batch size
        for name, (shape, strides, dtype) in layouts.items():
            fields[name] = torch.empty_strided(shape, strides, dtype=getattr(torch, dtype)).zero_()
        return ClipFeatures(**fields)

    def wrap_encoder(self, encode: EncodeFunction) -> EncodeFunction:
        def encode_cached(frames: FrameBatch) -> ClipFeatures:
            if stored := self._read_features(frames):
                return stored
            clips = encode(frames)
            layouts = {
                name: (
                    list(tensor.shape),
                    tensor.stride(),
                    str(tensor.dtype).removeprefix("torch."),
                )
                for name in _LARGE_TENSORS
                if (tensor := getattr(clips, name)) is not None
            }
            small_columns = replace(clips, appearance=None, union=None)
            self._journal.put_entry(
                _FEATURES, (small_columns, layouts), int(frames.frame_number[0])
            )
            return clips

        return encode_cached if self._reads_pixels else encode

    def wrap_scorer(self, score: ScoreFunction) -> ScoreFunction:
        def score_cached(window: Window) -> Iterator[VideoSceneGraph]:
            journal, frames = self._journal, window.output_frames
            self._window_count += 1
            if (numbers := journal.get_entry(_WINDOWS, int(frames[0]))) is not None:
                yield from (
                    build_graph_from_fields(journal.get_entry(_SCORES, number))
                    for number in numbers
                )
                return
            numbers = []
            for chunk in score(window):
                is_crowd = len(chunk.frames) < len(frames)  # whose scores would fill the disk
                if self._reads_pixels or not (is_crowd or self._window_count <= _UNCACHED_WINDOWS):
                    numbers.append(int(chunk.frames[0]))
                    journal.put_entry(_SCORES, chunk, numbers[-1])
                    if chunk.frames[-1] == frames[-1]:
                        journal.put_entry(_WINDOWS, numbers, int(frames[0]))
                yield chunk

        return score_cached

    def clear_results(self) -> None:
        """Delete the video's cached results."""
        self._journal.clear_entries("cache %")
