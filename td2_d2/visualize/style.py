"""Colors and timing shared by the annotated video and the page."""

import numpy as np

from ..io.video.sources import FrameSource
from ..structures import Timeline, VideoSceneGraph

# Light colors, for contrast with both dark text and video.
_PALETTE = (
    "#5cb8ff", "#ffb340", "#5fd9a4", "#ff85b3", "#b79bff", "#f2de4c",
    "#52dde6", "#ff8f70", "#b0de55", "#e89bf0", "#9fb4ff", "#d9b892",
)  # fmt: skip
_DEFAULT_FPS = 5.0


def get_track_color(track: int) -> str:
    return _PALETTE[track % len(_PALETTE)]


def get_playback_fps(source: FrameSource | None, graph: VideoSceneGraph | None) -> float:
    """Return the playback rate in frames per second, with a default for untimed frames.

    Args:
        source, graph: the first of these that has a frame rate supplies it.
    """
    return (source and source.fps) or (graph and graph.fps) or _DEFAULT_FPS


def compute_box_lifetime(timeline: Timeline, fps: float) -> float:
    """Return for how many seconds a box stays drawn before a gap in the sampled frames.

    Args:
        timeline: the sampled frames.
        fps: the playback rate.
    """
    spacing = np.diff(timeline.frames).min() if len(timeline.frames) > 1 else 0
    return float(np.clip(spacing / fps, 0.25, 1)) if spacing > 1 else 0.5 / fps
