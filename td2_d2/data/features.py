"""The features of a dataset's videos, read from the cache or computed by the encoder."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import numpy as np

from ..errors import prefix_input_errors
from ..structures import FrameBatch, VideoRecord, build_frame_mask, split_into_chunks
from ..structures.clip import ClipFeatures
from ..utils.fingerprint import get_file_fingerprint, hash_values
from .feature_cache import FeatureCache
from .frames import iter_frame_batches, list_source_files

CHUNK_SIZE = 32  # frames per cache entry


@dataclass
class VideoFeatures:
    """One video's ``ClipFeatures``. With a cache, the video is encoded on first access.

    Args:
        record: the video.
        encode: encodes up to ``batch_size`` frames per call.
        reads_pixels: whether ``encode`` needs the frames' images.
        cache: where features are stored; None encodes them on every access.
        variant: identifies the inputs of ``encode`` other than the encoder and the video.
        reads_ahead: prefetch the next chunk from disk while the current one is used.
    """

    record: VideoRecord
    encode: Callable[[FrameBatch], ClipFeatures]
    batch_size: int
    reads_pixels: bool
    cache: FeatureCache | None = None
    variant: str = ""
    reads_ahead: bool = False

    @cached_property
    def chunk_rows(self) -> list[np.ndarray]:
        """The frame rows of each cache entry."""
        return split_into_chunks(np.arange(len(self.record["graph"].frames)), CHUNK_SIZE)

    @cached_property
    def keys(self) -> list[str]:
        """The cache key of each chunk."""
        graph = self.record["graph"]
        fingerprints = list(
            map(get_file_fingerprint, list_source_files(self.record, np.arange(len(graph.frames))))
        )
        frames = graph.width, graph.height, graph.frames, graph.times, len(graph.labels)
        objects = graph.object_frame, graph.object_id, graph.object_label, graph.object_score
        features = chain(*sorted(graph.features.items()))
        key = hash_values([self.variant, fingerprints, *frames, *objects, graph.boxes, *features])
        return [f"{key}-{index}" for index in range(len(self.chunk_rows))]

    def _encode_chunks(self, chunks: list[np.ndarray]) -> Iterator[ClipFeatures]:
        """Yield the features of each chunk of frame rows, in one pass over the video."""
        chunk_batches = [split_into_chunks(rows, self.batch_size) for rows in chunks]
        frames = iter_frame_batches(self.record, list(chain(*chunk_batches)), self.reads_pixels)
        for batches in chunk_batches:
            with prefix_input_errors(f"video {self.record['graph'].video_id!r}"):
                clips = [self.encode(batch) for batch in islice(frames, len(batches))]
            yield ClipFeatures.cat(clips, one_clip=True)

    def _load_chunk(self, index: int) -> ClipFeatures:
        assert self.cache is not None
        keys = self.keys
        if (clips := self.cache.read_entry(keys[index])) is None:
            missing = [
                i
                for i, k in enumerate(keys)
                if i == index or not self.cache.get_entry_path(k).exists()
            ]
            for chunk_index, computed in zip(
                missing, self._encode_chunks([self.chunk_rows[i] for i in missing])
            ):
                self.cache.write_entry(keys[chunk_index], computed)
            if (clips := self.cache.read_entry(keys[index])) is None:
                raise OSError(
                    f"{self.cache.get_entry_path(keys[index])} was written but cannot be read"
                )
        return clips

    def get_cache_keys(self, rows: np.ndarray) -> list[str]:
        """Return the cache keys of the chunks that contain the frame rows ``rows``."""
        return [self.keys[index] for index in np.unique(rows // CHUNK_SIZE).tolist()]

    def load_clip(self, rows: np.ndarray) -> ClipFeatures:
        """Return the features of the frame rows ``rows`` as one clip."""
        if self.cache is None:
            return next(self._encode_chunks([rows]))
        mask = build_frame_mask(self.record["graph"], rows)
        clips = [
            self._load_chunk(index).select_frames(mask[self.chunk_rows[index]])
            for index in np.unique(rows // CHUNK_SIZE).tolist()
        ]
        return ClipFeatures.cat(clips, one_clip=True)

    def __iter__(self) -> Iterator[ClipFeatures]:
        """Iterate over the features of the entire video, one chunk at a time."""
        if self.cache is None:
            return self._encode_chunks(self.chunk_rows)
        return self._iter_cached_chunks(self.cache)

    def _iter_cached_chunks(self, cache: FeatureCache) -> Iterator[ClipFeatures]:
        for index in range(len(self.chunk_rows)):
            clips = self._load_chunk(index)
            future = (
                cache.prefetch_entries(self.keys[index + 1 : index + 2])
                if self.reads_ahead
                else None
            )
            yield clips
            if future:
                future.result()
