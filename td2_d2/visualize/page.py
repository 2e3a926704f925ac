"""The self-contained HTML viewer: the video, the current frame's graph and a timeline."""

import base64
import re
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import msgspec
import numpy as np
from PIL import Image

from ..errors import InputError
from ..io.video.sources import FrameSource
from ..io.video.writer import open_video_writer
from ..structures import VideoSceneGraph
from ..text.query import export_grammar
from ..utils.file_io import StrPath, open_output
from .comparison import compare_graphs, map_track_identities
from .excerpt import ALL_FRAMES, iter_frames_within
from .page_data import build_layer, pack_array
from .style import get_playback_fps

_VIDEO_SIDE, _VIDEO_QUALITY, _IMAGE_SIDE = 960, 26, 1600
_MEDIA_CHUNK_BYTES = 3 * 2**20  # per element, because browsers limit string length


def _downscale_image(image: np.ndarray, max_side: int) -> np.ndarray:
    """Resize ``image`` to at most ``max_side``, and to even sides so the writer adds no padding."""
    size = np.array(image.shape[1::-1])
    size = 2 * np.ceil(size * min(1, max_side / size.max()) / 2).astype(int)
    if tuple(size) == image.shape[1::-1]:
        return image
    return np.asarray(Image.fromarray(image).resize(size.tolist(), Image.Resampling.BOX))


def encode_media(
    source: FrameSource,
    path: Path,
    fps: float,
    start: float | None = None,
    end: float | None = None,
    numbers: range = ALL_FRAMES,
) -> dict[int, float]:
    """Write the page's MP4, or JPEG for one image, and return each frame's time by number.

    Args:
        source: the input video or images.
        path: the output file.
        fps: the playback rate, which also times frames that have no timestamp.
        start, end: the time range ``[start, end)`` to include, in seconds.
        numbers: the frame numbers to include.
    """
    frames = iter_frames_within(source, numbers, start, end)
    if not source.is_video and source.frame_count == 1:
        still = _downscale_image(next(frames).image, _IMAGE_SIDE)
        Image.fromarray(still[..., ::-1]).save(path, "JPEG", quality=95)
        return {0: 0.0}
    times = {}
    with open_video_writer(path, fps, _VIDEO_QUALITY) as writer:
        for frame in frames:
            times[frame.number] = frame.number / fps if frame.time is None else frame.time
            writer.write(_downscale_image(frame.image, _VIDEO_SIDE), times[frame.number])
    return times


def _get_graph_times(
    graphs: list[VideoSceneGraph], fps: float, start: float | None, end: float | None
) -> dict[int, float]:
    times: dict[int, float] = {}
    for graph in sorted(graphs, key=lambda graph: graph.times is not None):
        seconds = graph.frames / fps if graph.times is None else graph.times
        times.update(zip(graph.frames.tolist(), seconds.tolist()))
    low, high = start or 0, np.inf if end is None else end
    return {number: time for number, time in times.items() if low <= time < high}


def _build_layers(
    predictions: VideoSceneGraph | None,
    truth: VideoSceneGraph | None,
    times: dict[int, float],
    fps: float,
) -> list[dict[str, Any]]:
    graphs = {
        title: graph.select_frames(np.isin(graph.frames, list(times)))
        for title, graph in (("Predictions", predictions), ("Labels", truth))
        if graph
    }
    if len(graphs) == 1:
        return [build_layer(graph, title, times, fps) for title, graph in graphs.items()]
    (joint, outcome), (by_predicted_id, by_new_id) = (
        compare_graphs(*graphs.values()),
        map_track_identities(*graphs.values()),
    )
    return [
        build_layer(joint, "Compared", times, fps, outcome, by_new_id),
        build_layer(graphs["Predictions"], "Predictions", times, fps, identities=by_predicted_id),
        build_layer(graphs["Labels"], "Labels", times, fps),
    ]


def get_media_type(source: FrameSource, times: dict[int, float]) -> str:
    """Return the MIME type of the file that ``encode_media`` writes.

    Args:
        source: the input video or images.
        times: the result of ``encode_media``.
    """
    return "video/mp4" if source.is_video or len(times) > 1 else "image/jpeg"


def build_page_data(
    video: VideoSceneGraph,
    times: dict[int, float],
    fps: float,
    media: str | None,
    layers: list[dict[str, Any]],
) -> dict[str, Any]:
    """Return the JSON data that the page's scripts read.

    Args:
        video: supplies the video's id and size, and whether it has timestamps.
        times: the time of each frame that the page can show, by frame number.
        fps: the playback rate.
        media: the MIME type of the media, or None if there is none.
        layers: the graphs to show, in the format of the ``build_page_data`` module.
    """
    numbers = sorted(times)
    return {
        "name": video.video_id,
        "width": int(video.width),
        "height": int(video.height),
        "fps": float(fps),
        "clock": video.seconds is not None,  # if False, the page shows frame numbers
        "start": min(times.values()),
        "end": max(times.values()) + 1 / fps,
        "still": len(times) == 1,
        "numbers": pack_array(numbers, "<f8"),
        "times": pack_array([times[number] for number in numbers], "<f8"),
        "media": media,
        "layers": layers,
        "grammar": export_grammar(),
    }


def write_html(
    file: IO[bytes], data: dict[str, Any], media: Path | None = None, edits: bool = False
) -> None:
    """Write the template, replacing each ``{{name}}`` with that asset, the data or the media.

    Args:
        file: the binary output stream.
        data: the JSON data for the page's scripts.
        media: the video or image file to embed.
        edits: include the assets in editor/, and allow requests to the page's server.
    """
    assets = files("td2_d2") / "assets"
    template = (assets / "viewer/page.html").read_bytes()
    for index, segment in enumerate(re.split(rb"{{(.+?)}}", template)):
        if index % 2 == 0:
            file.write(segment)
        elif segment == b"data":  # escaping "<" keeps a label from closing the script element
            file.write(msgspec.json.encode(data).replace(b"<", rb"\u003c"))
        elif segment == b"server":
            file.write(b"'self'" if edits else b"")
        elif segment != b"media":
            if edits or not segment.startswith(b"editor/"):
                file.write((assets / segment.decode()).read_bytes())
        elif media:
            with media.open("rb") as content:
                while chunk := base64.b64encode(content.read(_MEDIA_CHUNK_BYTES)):
                    file.write(b'<script type="text/plain" class="media">%b</script>\n' % chunk)


def write_page(
    path: StrPath,
    source: FrameSource | None,
    predictions: VideoSceneGraph | None,
    truth: VideoSceneGraph | None = None,
    start: float | None = None,
    end: float | None = None,
    numbers: range = ALL_FRAMES,
) -> None:
    """Write a page that shows all relations of ``predictions`` and ``truth``.

    Args:
        path: the output HTML file.
        source: the video to embed. If None, the boxes are drawn on a blank background.
        predictions, truth: at least one is required. With both, a comparison layer is added.
        start, end: the time range ``[start, end)`` to include, in seconds.
        numbers: the frames of ``source`` to include.
    """
    graphs = [graph for graph in (predictions, truth) if graph]
    if not graphs:
        raise InputError(f"{path}: predictions and truth are both None; pass at least one")
    timed_graph = max(graphs, key=lambda graph: bool(graph.fps))
    fps = get_playback_fps(source, timed_graph)
    with TemporaryDirectory() as temporary_directory:
        media = Path(temporary_directory, "media")
        if source is None:
            times, mime_type = _get_graph_times(graphs, fps, start, end), None
            if not times:
                raise InputError(f"{path}: the graph has no frame to show; check its frames")
        else:
            times = encode_media(source, media, fps, start, end, numbers)
            mime_type = get_media_type(source, times)
            last = max(graph.frames.max(initial=0) for graph in graphs)
            if end is None and last > max(times):
                raise source.build_missing_frame_error(last, max(times))
        video = replace(
            timed_graph, video_id=graphs[0].video_id, fps=(source and source.fps) or timed_graph.fps
        )
        data = build_page_data(
            video, times, fps, mime_type, _build_layers(predictions, truth, times, fps)
        )
        with open_output(path) as file:
            write_html(file, data, media if source else None)
