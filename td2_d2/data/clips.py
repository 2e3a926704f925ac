"""The clips that a relation model trains on."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from ..config import get_vocabulary
from ..errors import InputError
from ..structures import VideoRecord, compute_median_gap, cut_clip, join_on_keys, to_ticks
from .mapper import Mapper, has_encoder
from .windows import split_into_windows


class TrainingClips:
    """All clips with a labeled frame, from all videos; see ``windows``.

    Args:
        cfg: provides the vocabulary and the ``INPUT`` window settings.
        records: the training videos.
        mapper: is applied to the record of each clip. It must not modify arrays in place, and may
            use the global random generators, which are seeded for each step.
        collate: converts a batch's list of records to the model's input.

    Attributes:
        video, rows, sizes: for each clip, its video index, its frame rows and its object count.
    """

    def __init__(
        self,
        cfg: CfgNode,
        records: Sequence[VideoRecord],
        mapper: Mapper = copy,
        collate: Callable[[list[VideoRecord]], Any] = list,
    ) -> None:
        self.vocabulary = get_vocabulary(cfg)
        self.records: list[VideoRecord] = [
            {**record, "graph": record["graph"].in_vocabulary(self.vocabulary)}
            for record in records
        ]
        self._mapper, self._collate, self._fps = mapper, collate, cfg.INPUT.FPS
        # A model that detects objects itself can train on a clip without objects.
        needs_objects = cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS or has_encoder(cfg)
        entries = []
        for video, record in enumerate(self.records):
            graph = record["graph"]
            object_counts = np.bincount(graph.object_frame, minlength=len(graph.frames))
            is_trainable = record.get("labelled", True) & (
                (object_counts > 0) | (not needs_objects)
            )
            windows = split_into_windows(graph, cfg.INPUT.WINDOW, cfg.INPUT.FRAME_STEP, self._fps)
            entries += [
                (video, rows, object_counts[rows].sum())
                for rows in windows
                if is_trainable[rows].any()
            ]
        if not entries:
            raise InputError("DATASETS.TRAIN has no labeled frame with an object; add at least one")
        videos, self.frame_rows, sizes = zip(*entries)
        self.video_indices, self.sizes = np.array(videos), np.array(sizes)

    def __len__(self) -> int:
        return len(self.video_indices)

    def _get_frame_numbers(self, index: int) -> np.ndarray:
        return self.records[self.video_indices[index]]["graph"].frames[self.frame_rows[index]]

    def get_name(self, index: int) -> str:
        video_id, frames = (
            self.records[self.video_indices[index]]["graph"].video_id,
            self._get_frame_numbers(index),
        )
        return f"{video_id} (frames {frames[0]} to {frames[-1]})"

    def find_clips(self, video: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """Return the index of the clip that contains each frame, or -1 if there is none.

        Args:
            video, frame: (N,) the video index and the frame number of each frame.
        """
        frames = list(map(self._get_frame_numbers, range(len(self))))
        clips = np.repeat(np.arange(len(self)), list(map(len, frames)))
        query_rows, frame_rows = join_on_keys(
            (video << 32) + frame, (self.video_indices[clips] << 32) + np.concatenate(frames)
        )
        clip_indices = np.full(len(video), -1)
        clip_indices[query_rows] = clips[frame_rows]
        return clip_indices

    def compute_frame_gap(self) -> int:
        """Return the median interval between consecutive frames of a clip, in ticks."""
        graphs = [record["graph"] for record in self.records]
        ticks = [to_ticks(graph.frames, graph.seconds, self._fps) for graph in graphs]
        gaps = [
            compute_median_gap(ticks[video][rows])
            for video, rows in zip(self.video_indices, self.frame_rows)
        ]
        return max(1, round(float(np.median(gaps))))

    def build_batch(
        self,
        indices: np.ndarray,
        rng: np.random.Generator,
        weights: np.ndarray | None = None,
        query_pairs: Sequence[np.ndarray] = (),
    ) -> Any:
        """Map and collate the clips at ``indices``.

        Args:
            indices: (N,) clip indices.
            rng: is stored as each record's "rng".
            weights: (N,) each record's loss "weight"; 1 by default.
            query_pairs: each record's "query_pairs", or empty to train on all pairs.
        """
        clips = []
        for position, index in enumerate(indices.tolist()):
            clip = cut_clip(self.records[self.video_indices[index]], self.frame_rows[index])
            clip["rng"], clip["weight"] = rng, 1.0 if weights is None else float(weights[position])
            if query_pairs:
                clip["query_pairs"] = query_pairs[position]
            mapped = self._mapper(clip.copy())
            if mapped["graph"] is not clip["graph"] or "images" in mapped:
                mapped["video"] = None  # the video's cached features are invalid for this clip
            clips.append(mapped)
        return self._collate(clips)
