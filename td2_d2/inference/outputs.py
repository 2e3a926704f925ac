"""Writing one video's prediction as a CSV, an HTML page and an overlay video."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ..io.tabular.span_table import write_spans
from ..io.video.sources import FrameSource
from ..structures import SpanMerger, Timeline, VideoSceneGraph
from ..visualize.overlay import write_overlay
from ..visualize.page import write_page

type ReadChunks = Callable[[], Iterable[VideoSceneGraph]]
"""Returns a video's graph in consecutive chunks, from the start on every call."""


@dataclass(frozen=True)
class OutputPaths:
    """The paths of one video's optional output files."""

    video: Path | None = None
    html: Path | None = None
    csv: Path | None = None

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.video, self.html, self.csv) if path]


def write_outputs(
    read_chunks: ReadChunks,
    source: FrameSource | None,
    outputs: OutputPaths,
    start: float | None = None,
    end: float | None = None,
) -> str:
    """Write all relations of a video to ``outputs``, and return a one-line summary.

    The fastest output is written first. Only the HTML page needs the whole graph in memory.

    Args:
        read_chunks: returns the video's graph.
        source: the video's frames. If None, no overlay video is written.
        outputs: the files to write.
        start, end: the seconds that the page and the overlay video cover.
    """
    timeline = Timeline.from_chunks(read_chunks())
    merger, track_ids = SpanMerger(timeline), set()
    for chunk in read_chunks():
        merger.add_chunk(chunk)
        track_ids.update(chunk.object_id.tolist())
    spans = merger.build_spans()
    if outputs.csv:
        write_spans(outputs.csv, spans, chunk.video_id)
    if outputs.html:
        write_page(outputs.html, source, VideoSceneGraph.cat(list(read_chunks())), None, start, end)
    if outputs.video and source:
        write_overlay(source, read_chunks(), timeline, outputs.video, start, end)
    counts = f"{len(timeline.frames)} frames, {len(track_ids)} tracks"
    return f"{chunk.video_id}: {counts}, {len(spans)} relations over time"
