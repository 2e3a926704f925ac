"""Reader for the "CVAT for video 1.1" XML export."""

from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ...errors import MAX_UNPACKED_BYTES, InputError
from ...structures import VideoSceneGraph, deduplicate_names
from ...utils.file_io import StrPath, open_input
from .keyframes import KeyframeTrack, build_interpolated_graph, compute_rotated_bounds

_BOX_ATTRIBUTES = ("frame", "xtl", "ytl", "xbr", "ybr")


def _parse_track(element: ElementTree.Element) -> KeyframeTrack:
    boxes = element.findall("box")
    values = np.array(
        [
            [
                *(box.attrib[name] for name in _BOX_ATTRIBUTES),
                box.get("outside", 0),
                box.get("rotation", 0),
            ]
            for box in boxes
        ],
        float,
    ).reshape(-1, 7)
    if not (np.abs(values[:, 0]) < 2**31).all() or not 0 <= int(element.attrib["id"]) < 2**31:
        raise ValueError("a frame number or a track id is out of range")
    corners, is_inside = values[:, 1:5], values[:, 5] == 0
    corners = compute_rotated_bounds(corners, values[:, 6], (corners[:, :2] + corners[:, 2:]) / 2)
    track_id, label = int(element.attrib["id"]), element.attrib["label"]
    return KeyframeTrack(
        track_id, label, values[:, 0].astype(np.int64), corners, is_inside, is_inside
    )


class CvatFile:
    """A parsed CVAT export.

    A track is interpolated up to its next box, even if that box is marked ``outside``, and is
    absent from such a box on. Otherwise it extends to the last frame of the task or job.
    """

    def __init__(self, path: StrPath) -> None:
        with open_input(path) as file:
            try:
                self._parse_annotations(ElementTree.fromstring(file.read(MAX_UNPACKED_BYTES)))
            except InputError:
                raise
            except (ElementTree.ParseError, LookupError, ValueError) as error:
                raise InputError(f"invalid CVAT XML ({error!r}); export it again") from None

    def _parse_annotations(self, root: ElementTree.Element) -> None:
        if root.tag != "annotations" or root.find("track") is None:
            raise InputError('no <track> elements found; export a video as "CVAT for video 1.1"')
        if len(root.findall("meta/project/tasks/task")) > 1:
            raise InputError("frame numbers span several tasks; export each task separately")

        def get_metadata(name: str) -> str:
            """Search at any depth, which differs between task, job and project exports."""
            return (root.findtext(f"meta//{name}") or "").strip()

        self._tracks = list(map(_parse_track, root.iterfind("track")))
        last = max(track.frames.max(initial=0) for track in self._tracks)
        step = int(get_metadata("frame_filter").removeprefix("step=") or 1)
        stop = max(int(get_metadata("stop_frame") or 0), last) + 1
        first = min(track.frames.min(initial=last) for track in self._tracks)
        self._frames = range(first, stop, max(step, 1))
        self._size = [
            int(get_metadata(f"original_size/{side}") or 0) for side in ("width", "height")
        ]
        self.video_ids = [get_metadata("source")] if get_metadata("source") else []
        self.classes = list(deduplicate_names(t.label for t in self._tracks if len(t.frames)))
        self.description = "CVAT's video XML, filled in between its boxes; frames from 0"
        other_shapes = Counter(
            shape.tag for shape in root.iterfind("track/*") if shape.tag != "box"
        )
        if other_shapes:
            self.description += f" (not read: {', '.join(sorted(other_shapes))})"

    def build_graph(
        self, name: str, video: VideoSceneGraph, source: Path | None
    ) -> VideoSceneGraph:
        """Return a copy of ``video`` with the interpolated tracks.

        Args:
            name, source: unused; they match the signature of ``LabelStudioFile.build_graph``.
            video: an empty graph with the video's id and size.
        """
        if all(self._size) and self._size != [video.width, video.height]:
            raise InputError(
                f"the boxes are for {self._size[0]}x{self._size[1]} frames, but the video is "
                f"{video.width}x{video.height}; use the video that was labeled"
            )
        return build_interpolated_graph(self._tracks, self._frames, video)
