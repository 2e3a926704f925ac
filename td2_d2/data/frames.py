"""Reading the images of a record's frames."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import batched, chain, islice
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..io.video.images import read_image
from ..io.video.sources import Frame, open_video
from ..structures import FrameBatch, VideoRecord, VideoSceneGraph
from ..utils.file_io import join_safe_path


def _prefetch_batches[T](batches: Iterator[T]) -> Iterator[T]:
    """Yield ``batches``, decoding the next one in a thread while the caller uses the current."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, batches, None)
        while (batch := future.result()) is not None:
            future = pool.submit(next, batches, None)
            yield batch


def list_source_files(record: VideoRecord, rows: np.ndarray) -> list[Path]:
    """Return the video file or the image files that contain the requested frames.

    Args:
        record: supplies ``file_name`` and, optionally, ``frame_files``.
        rows: rows of the graph's frames. They select among ``frame_files`` only.
    """
    path = Path(record.get("file_name", ""))
    if "file_name" not in record or not path.exists():
        raise InputError(
            f"video {record['graph'].video_id!r}: {record.get('file_name', 'its file in videos/')} "
            "is missing; add it, run `td2 prepare`, or use a boxes-only config"
        )
    if "frame_files" in record:
        return [join_safe_path(path, record["frame_files"][row]) for row in rows]
    return sorted(path.iterdir()) if path.is_dir() else [path]


def read_frames(record: VideoRecord, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the BGR image of each requested frame.

    Args:
        record: supplies the graph and the video or image files.
        rows: ascending rows of the graph's frames.
    """
    graph, files = record["graph"], list_source_files(record, rows)
    if "frame_files" in record:
        images: Iterable[np.ndarray] = map(read_image, files)
    else:
        images = (f.image for f in open_video(record["file_name"]).iter_frames(graph.frames[rows]))
    for image in images:
        if image.shape[:2] != (graph.height, graph.width):
            raise InputError(
                f"{record['file_name']}: the frame size is {image.shape[1]}x{image.shape[0]}, "
                f"but the labels are for {graph.width}x{graph.height}; use the labeled video"
            )
        yield image


def iter_frame_batches(
    record: VideoRecord, batch_rows: list[np.ndarray], with_images: bool
) -> Iterator[FrameBatch]:
    """Return an iterator of frame batches with the record's objects.

    Args:
        record: supplies the graph and the video or image files.
        batch_rows: the ascending frame rows of each batch.
        with_images: whether to decode the images too.
    """
    graphs = map(record["graph"].objects_in, batch_rows)
    if not with_images or not batch_rows:
        return map(FrameBatch, graphs)
    images = read_frames(record, np.concatenate(batch_rows))
    return _prefetch_batches(FrameBatch(g, list(islice(images, len(g.frames)))) for g in graphs)


def prefetch_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Decode a few frames ahead, in a thread."""
    return chain.from_iterable(_prefetch_batches(batched(frames, 4)))


def attach_objects(video: VideoSceneGraph, frames: Iterable[Frame]) -> Iterator[FrameBatch]:
    """Yield each frame as a batch of its own.

    Args:
        video: supplies the objects of each frame.
        frames: in ascending order.
    """
    for frame in frames:
        rows = np.arange(*np.searchsorted(video.frames, [frame.number, frame.number + 1]))
        graph = replace(video.objects_in(rows), frames=np.array([frame.number]))
        if frame.time is not None:  # image files have no timestamp, so they keep the graph's
            graph = replace(graph, times=np.array([frame.time]))
        yield FrameBatch(graph, [frame.image])
