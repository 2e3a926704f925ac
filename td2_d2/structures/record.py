"""The record of one video or clip: an entry of ``DatasetCatalog``, and a model's input."""

from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from .graph import VideoSceneGraph
from .vocabulary import Vocabulary


class _RequiredFields(TypedDict):
    graph: VideoSceneGraph  # the model's input frames, with ground-truth objects and relations


class VideoRecord(_RequiredFields, total=False):
    file_name: str  # a video, image or frame directory; opened only by models that read pixels
    frame_files: list[str]  # or one image in the directory `file_name` per frame of the graph
    labelled: np.ndarray  # (F,) bool; the relations of other frames are unknown. Default: all
    truth: VideoSceneGraph  # the ground truth, if `graph` omits names that the model lacks
    annotation_file: str  # the video's file in the VidVRD challenge's format

    # Loaders add these.
    images: Any  # (F, 3, H, W) uint8 tensor, for a model that has no encoder; see VideoMapper
    video: "VideoRecord | None"  # in training: the clip's source, unless a mapper edited the clip
    weight: float  # in training: this clip's loss weight; 0 if it only pads a process's batch
    # In an MVSGG query: the pairs in the loss, as rows of a frame number and two ids.
    query_pairs: np.ndarray
    rng: np.random.Generator  # in training: this step's random number generator


def get_labeled_graph(record: VideoRecord) -> VideoSceneGraph:
    """Return the record's graph, restricted to the frames whose relations are labeled."""
    graph = record["graph"]
    return graph.select_frames(record["labelled"]) if "labelled" in record else graph


def build_frame_mask(graph: VideoSceneGraph, rows: np.ndarray) -> np.ndarray:
    """Return an (F,) boolean mask of frames.

    Args:
        graph: the graph, which has F frames.
        rows: the indices into ``graph.frames`` at which the mask is true.
    """
    mask = np.zeros(len(graph.frames), bool)
    mask[rows] = True
    return mask


def cut_clip(video: VideoRecord, rows: np.ndarray) -> VideoRecord:
    """Return the record of a subset of a video's frames.

    Args:
        video: the record of the whole video.
        rows: ascending indices into its frames.
    """
    graph = video["graph"]
    clip: VideoRecord = {**video, "graph": graph.select_frames(build_frame_mask(graph, rows))}
    clip["video"] = video
    if "labelled" in video:
        clip["labelled"] = video["labelled"][rows]
    if "frame_files" in video:
        clip["frame_files"] = [video["frame_files"][row] for row in rows]
    return clip


def build_task_input(graph: VideoSceneGraph, task: str, vocabulary: Vocabulary) -> VideoSceneGraph:
    """Return the model's input for a task: a graph without relations and tags.

    Args:
        graph: the ground truth.
        task: predcls keeps the objects, sgcls only their boxes, and sgdet no objects.
        vocabulary: defines the class indices. Classes that it lacks are appended, and are kept only
            in predcls.
    """
    graph = replace(graph.without_relations(), predicates=vocabulary.predicates, tags=())
    if graph.labels[: len(vocabulary.objects)] != vocabulary.objects:
        graph = graph.in_vocabulary(vocabulary.extended(graph.labels, ()))
    if task == "predcls":
        return graph
    graph = graph.select_objects((graph.object_label < len(vocabulary.objects)) & (task == "sgcls"))
    return replace(
        graph,
        labels=vocabulary.objects,
        object_label=np.zeros_like(graph.object_label),
        features=graph.features if task == "sgcls" else {},
    )
