"""An HTML index of the videos with the lowest recall, each linked to its page."""

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from ..io.video.sources import FrameSource
from ..structures import VideoSceneGraph
from ..utils.file_io import open_output
from .page import write_page

_INDEX_TEMPLATE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>The worst videos</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body {{ font: 16px system-ui, sans-serif; margin: 2rem; }}
th, td {{ padding: .3rem 1rem; text-align: right; }}
th:first-child, td:first-child {{ padding-left: 0; text-align: left; }}
</style>
<h1>The worst videos</h1>
<p>Each page compares the labels with the 20 best predictions of each frame, with constraint.</p>
<table><tr><th>Video<th>R@20<th>True relations
{rows}
</table></html>
"""


def write_worst_videos(
    output_directory: Path,
    videos: Sequence[
        tuple[Mapping[str, Any], FrameSource | None, VideoSceneGraph, VideoSceneGraph]
    ],
) -> Path:
    """Write a page for each video and an index of the pages, and return the index's path.

    Args:
        output_directory: receives the HTML files.
        videos: each video's entry in the results, frame source, predictions and truth.
    """
    index_path, rows = output_directory / "index.html", []
    for rank, (entry, source, predictions, truth) in enumerate(videos, 1):
        page = output_directory / f"{rank}.html"  # a video id may be an invalid file name
        write_page(page, source, predictions if len(predictions.frames) else None, truth)
        link = f'<a href="{page.name}">{escape(truth.video_id)}</a>'
        rows.append(f"<tr><td>{link}<td>{entry['R@20']:.1f}<td>{entry['relations']:,}")
    with open_output(index_path) as file:
        file.write(_INDEX_TEMPLATE.format(rows="\n".join(rows)).encode())
    return index_path
