"""Reader for Label Studio's JSON and JSON-MIN exports of video rectangles."""

import codecs
import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote

import msgspec
import numpy as np

from ...errors import InputError, prefix_input_errors
from ...structures import VideoSceneGraph, deduplicate_names
from ...utils.file_io import StrPath, get_content_suffix, open_input, read_json
from ..video.discovery import VIDEO_SUFFIXES
from ..video.sources import open_video
from .keyframes import KeyframeTrack, build_interpolated_graph, compute_rotated_bounds

_UPLOAD_PREFIX = re.compile(r"^.*/upload/(\d+/)?([0-9a-f]{8}-)?")


class _Keyframe(msgspec.Struct):
    frame: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    x: float  # x, y, width and height are percentages of the frame size
    y: float
    width: float
    height: float
    enabled: bool = True
    rotation: float = 0.0
    time: float | None = None


class _Region(msgspec.Struct, rename="camel"):
    sequence: list[_Keyframe]
    labels: list[str] = []
    frames_count: float = 0
    duration: float = 0


def is_label_studio_file(path: StrPath) -> bool:
    """Return whether ``path`` contains a JSON list, which a scene graph file never does."""
    if get_content_suffix(path) != ".json":
        return False
    with open_input(path) as file:
        return file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")


def _get_video_name(task: dict[str, Any]) -> str:
    """Return the file name in the task's video URL, without the prefix that uploads get."""
    for value in task.get("data", task).values():
        if isinstance(value, str):
            url = unquote(value).split("?d=")[-1].split("?")[0]
            if url.lower().endswith(VIDEO_SUFFIXES):
                return _UPLOAD_PREFIX.sub("", url).rpartition("/")[2]
    return ""


def _parse_regions(task: dict[str, Any]) -> list[_Region]:
    if "annotations" not in task:  # JSON-MIN has a list for each control
        lists = (value for value in task.values() if isinstance(value, list))
        values = [v for items in lists for v in items if isinstance(v, dict) and "sequence" in v]
        return msgspec.convert(values, list[_Region])
    annotations = [each for each in task["annotations"] if not each.get("was_cancelled")]
    annotations = [each for each in annotations if each.get("ground_truth")] or annotations
    if len(annotations) > 1:
        raise InputError(
            f"expected 1 annotation, got {len(annotations)}; mark one as ground truth, or keep one"
        )
    results = annotations[0]["result"] if annotations else []
    labels = {each.get("id"): each["value"] for each in results if each["type"] == "labels"}
    boxes = (each for each in results if each["type"] == "videorectangle")
    return msgspec.convert([labels.get(b.get("id"), {}) | b["value"] for b in boxes], list[_Region])


def _infer_annotation_fps(regions: list[_Region]) -> float | None:
    """Return the frame rate that Label Studio used, which is a setting that defaults to 24."""
    timed = sorted((k.frame, k.time) for r in regions for k in r.sequence if k.time is not None)
    if timed and timed[-1][1] > timed[0][1]:
        return (timed[-1][0] - timed[0][0]) / (timed[-1][1] - timed[0][1]) or None
    if regions and regions[0].frames_count > 0 and regions[0].duration > 0:
        return regions[0].frames_count / regions[0].duration
    return None


def _build_track(
    track_id: int, region: _Region, ratio: float, video: VideoSceneGraph
) -> KeyframeTrack:
    """Convert a region with 1-based frames. ``ratio`` is video frames per Label Studio frame."""
    keyframes = sorted(region.sequence, key=lambda key: key.frame)
    rows = np.array([[k.frame, k.x, k.y, k.width, k.height, k.rotation] for k in keyframes])
    rows = rows.reshape(-1, 6)
    boxes = np.c_[rows[:, 1:3], rows[:, 1:3] + rows[:, 3:5]]
    boxes *= np.tile([video.width, video.height], 2) / 100
    frames = np.floor((rows[:, 0] - 1).clip(0) * ratio + 0.5).clip(0, 2**31).astype(np.int64)
    is_continued = np.array([key.enabled for key in keyframes], bool)
    label, is_visible = next(iter(region.labels), ""), np.ones(len(keyframes), bool)
    boxes = compute_rotated_bounds(boxes, rows[:, 5], boxes[:, :2])
    return KeyframeTrack(track_id, label, frames, boxes, is_visible, is_continued)


class LabelStudioFile:
    """A parsed Label Studio export. Track ids are 0-based, in file order.

    Every keyframe has a box. From an enabled keyframe, the box is interpolated to the next
    keyframe, or is constant to the end of the video.
    """

    description = (
        "Label Studio's JSON, filled in between its key frames; frames from 1, at its rate"
    )

    def __init__(self, path: StrPath) -> None:
        self._videos: dict[str, list[_Region]] = {}
        for number, task in enumerate(read_json(path, list[dict[str, Any]]), 1):
            with prefix_input_errors(f"{path}: task {task.get('id', number)}"):
                try:
                    name, regions = _get_video_name(task), _parse_regions(task)
                except (AttributeError, KeyError, TypeError, msgspec.ValidationError) as error:
                    raise InputError(f"invalid task ({error!r}); export it again") from None
                if name in self._videos:
                    raise InputError(f"video {name!r} is also in another task; keep one task")
                self._videos[name] = regions
        if not any(self._videos.values()):
            raise InputError(
                f"{path}: the JSON list has no video rectangles; export them from Label Studio as "
                "JSON, or write one scene graph per line to a .jsonl file"
            )
        self.video_ids = list(filter(None, self._videos))
        names = (
            name for regions in self._videos.values() for r in regions for name in r.labels[:1]
        )
        self.classes = list(deduplicate_names(names))

    def build_graph(
        self, name: str, video: VideoSceneGraph, source: Path | None
    ) -> VideoSceneGraph:
        """Return a copy of ``video`` with the interpolated tracks.

        Args:
            name: the video's name in the export.
            video: an empty graph with the video's id and size.
            source: the video's path. If it exists, it provides the frame rate and the frame count.
        """
        regions, ratio = self._videos[name], 1.0
        frames = open_video(source) if source and source.exists() else None
        if frames and frames.fps and (annotation_fps := _infer_annotation_fps(regions)):
            ratio = frames.fps / annotation_fps
        tracks = [_build_track(i, region, ratio, video) for i, region in enumerate(regions)]
        min_frame_count = max((track.frames.max(initial=0) + 1 for track in tracks), default=0)
        frame_count = max(
            min_frame_count, *(int(region.frames_count * ratio) for region in regions), 0
        )
        if frames:  # Label Studio's frame count includes audio that outlasts the video
            length = len(frames.read_times())
            if min_frame_count > length + (frames.fps or 1):
                raise frames.build_missing_frame_error(min_frame_count - 1, length - 1)
            frame_count = length
        return build_interpolated_graph(tracks, range(frame_count), video)
