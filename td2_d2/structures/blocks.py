"""Splitting a large graph's scores into blocks, because processing multiplies their memory."""

import math
from collections.abc import Iterator

import numpy as np

from .graph import VideoSceneGraph

BLOCK_SIZE = 2**20  # the approximate number of scores per block


def count_blocks(score_count: int) -> int:
    """Return the number of blocks for ``score_count`` scores, which is at least 1."""
    return max(1, math.ceil(score_count / BLOCK_SIZE))


def iter_subject_blocks(graph: VideoSceneGraph, max_blocks: int) -> Iterator[np.ndarray]:
    """Yield blocks of ascending relation rows. All relations of a subject id are in one block.

    Args:
        graph: the graph whose relations are split.
        max_blocks: the maximum number of blocks.
    """
    if max_blocks == 1:
        yield np.arange(len(graph.relation_subject))
        return
    track = np.unique(graph.object_id, return_inverse=True)[1]
    block = (track % max_blocks).astype(np.min_scalar_type(max_blocks))[graph.relation_subject]
    for block_index in np.unique(block):
        yield np.flatnonzero(block == block_index)


def split_frame_numbers(frame_numbers: np.ndarray, max_blocks: int) -> list[np.ndarray]:
    """Split frames into at least one block of consecutive frames.

    Args:
        frame_numbers: (F,) ascending frame numbers.
        max_blocks: the maximum number of blocks.
    """
    return np.array_split(frame_numbers, max(1, min(max_blocks, len(frame_numbers))))


def select_frame_numbers(graph: VideoSceneGraph, frame_numbers: np.ndarray) -> VideoSceneGraph:
    """Return the subgraph of some frames.

    Args:
        graph: the graph, which is returned without a copy if all its frames are selected.
        frame_numbers: the numbers, not the rows, of the frames to keep.
    """
    keep = np.isin(graph.frames, frame_numbers)
    return graph if keep.all() else graph.select_frames(keep)


def iter_graph_blocks(graph: VideoSceneGraph) -> Iterator[VideoSceneGraph]:
    """Yield the graph in consecutive chunks of about ``BLOCK_SIZE`` scores."""
    for frame_numbers in split_frame_numbers(graph.frames, count_blocks(len(graph.relation_score))):
        yield select_frame_numbers(graph, frame_numbers)
