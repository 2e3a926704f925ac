"""Seeded inputs with the dimensions of Action Genome and VidVRD, for timing only."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from ..demo.scenes import render_scene
from ..io.graphs import write_graphs
from ..io.video.writer import open_video_writer
from ..modeling.postprocessing import ScoredPairs
from ..structures import ACTION_GENOME, VideoSceneGraph
from ..structures.clip import ClipFeatures
from ..utils.file_io import write_json
from .loops import Tube

FRAME_SIZE = 480, 270
FRAMES_PER_VIDEO = 23  # with 2.2 objects besides the person: Action Genome's means


def generate_scored_video(seed: int, frame_count: int = FRAMES_PER_VIDEO) -> VideoSceneGraph:
    """Generate random boxes, and a random score for every predicate of every pair.

    Args:
        seed: determines the boxes, the scores and the video id.
        frame_count: the length of the video.
    """
    rng = np.random.default_rng(seed)
    frame, track = np.nonzero(rng.random((frame_count, 5)) < (1, 1, 0.4, 0.4, 0.4))
    corner = rng.uniform(0, (280, 120), (5, 2))[track] + rng.uniform(0, 10, (len(track), 2))
    video = VideoSceneGraph(
        f"{seed}.mp4",
        *FRAME_SIZE,
        labels=ACTION_GENOME.objects,
        frames=np.arange(frame_count),
        object_frame=frame,
        object_id=track,
        object_label=np.r_[0, rng.choice(np.arange(1, 36), 4, replace=False)][track],
        boxes=np.hstack([corner, corner + rng.uniform(30, (190, 140), (5, 2))[track]]).round(1),
        object_score=np.ones(len(track)),
    )
    clip = ClipFeatures.from_graph(video).paired(0)
    scores = rng.random((len(clip.pairs), len(ACTION_GENOME.predicates)))
    return next(
        ScoredPairs.from_clips(video, clip, scores, ACTION_GENOME).iter_graphs(video.frames, 1)
    )


def generate_labeled_video(seed: int, frame_count: int = FRAMES_PER_VIDEO) -> VideoSceneGraph:
    """Generate ground truth with about three predicates per pair.

    Args:
        seed, frame_count: as for ``generate_scored_video``, which has the same boxes.
    """
    graph = generate_scored_video(seed, frame_count)
    graph = graph.select_relations(graph.relation_score % 0.1 < 0.013)
    return replace(graph, relation_score=np.ones(len(graph.relation_score)))


def write_rendered_video(path: Path, seed: int, frame_count: int) -> None:
    """Write a rendered demo video at ``FRAME_SIZE``.

    Args:
        path: the video file.
        seed, frame_count: determine the scene and its length.
    """
    with open_video_writer(path, 8) as writer:
        for frame in render_scene(seed, frame_count):
            writer.write(cv2.resize(frame.image, FRAME_SIZE))


def write_dataset(directory: Path, video_count: int) -> None:
    """Write a ``--data`` directory with training videos and one short validation video.

    Args:
        directory: the output directory.
        video_count: the number of training videos.
    """
    splits = {
        "train": [generate_labeled_video(seed) for seed in range(1, video_count + 1)],
        "val": [generate_labeled_video(0, 3)],
    }
    for split, graphs in splits.items():
        write_graphs(directory / f"{split}.jsonl", graphs)
        for seed, graph in enumerate(graphs):
            write_rendered_video(directory / "videos" / graph.video_id, seed, len(graph.frames))
    write_json(directory / "vocabulary.json", ACTION_GENOME)


def generate_tubes(seed: int, count: int) -> list[Tube]:
    """Generate relations of 30 to 120 frames, with 60 distinct triplets among three static tracks.

    Args:
        seed: the random seed.
        count: the number of relations.
    """
    rng = np.random.default_rng(seed)
    relations = []
    for _ in range(count):
        begin, length = 15 * int(rng.integers(6)), 30 * int(rng.integers(1, 5))
        pair = rng.choice(3, 2, replace=False)
        boxes = 100 * pair[:, None, None] + (0, 0, 80, 80) + rng.integers(0, 9, (2, length, 4))
        triplet = f"class{pair[0]}", f"predicate{rng.integers(10)}", f"class{pair[1]}"
        relations.append((triplet, rng.random(), (begin, begin + length), boxes.tolist()))
    return relations
