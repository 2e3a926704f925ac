#!/usr/bin/env python3
"""Time the page of an hour's recording with 200 tracks and 5,000 spans, in Chromium.

Usage: measure_page.py OBJECTS_IN_VIEW
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from td2_d2.io.video.sources import open_video
from td2_d2.io.video.writer import open_video_writer
from td2_d2.structures import VideoSceneGraph
from td2_d2.visualize.page import write_page

FPS, FRAMES, TRACKS, SPANS, SPAN_FRAMES = 5.0, 18_000, 200, 5000, 10
# Returns the milliseconds between animation frames. If `zooms` is true, each frame also zooms.
_MEASURE_FRAME_TIMES = """async (zooms) => {
  const times = [];
  for (let i = 0, before = performance.now(); i < 120; i++) {
    const press = new KeyboardEvent("keydown", { key: i % 16 < 8 ? "+" : "-", bubbles: true });
    if (zooms) document.body.dispatchEvent(press);
    await new Promise(requestAnimationFrame);
    times.push(performance.now() - before);
    before += times.at(-1);
  }
  return times;
}"""


def build_graph(visible_count: int) -> VideoSceneGraph:
    """Return a one-hour graph whose tracks appear in consecutive groups of ``visible_count``."""
    rng = np.random.default_rng(0)
    frame, slot = np.divmod(np.arange(FRAMES * visible_count), visible_count)
    track = frame * (TRACKS // visible_count) // FRAMES * visible_count + slot
    corner = rng.uniform(0, 150, (TRACKS, 2))[track] + 20 * np.sin(frame / 20)[:, None] + 20
    first = rng.integers(0, FRAMES // (2 * SPAN_FRAMES), SPANS) * 2 * SPAN_FRAMES
    rows = (first[:, None] + np.arange(SPAN_FRAMES)) * visible_count
    subject = rng.integers(0, visible_count, (SPANS, 1))
    target = (subject + rng.integers(1, visible_count, (SPANS, 1))) % visible_count
    return VideoSceneGraph(
        "hour.mp4",
        320,
        240,
        FPS,
        tuple(f"class {number}" for number in range(20)),
        tuple(f"predicate {number}" for number in range(20)),
        frames=np.arange(FRAMES),
        object_frame=frame,
        object_id=track,
        object_label=track % 20,
        boxes=np.c_[corner, corner + 40],
        object_score=np.ones(len(track)),
        relation_subject=(rows + subject).ravel(),
        relation_predicate=rng.integers(0, 20, SPANS).repeat(SPAN_FRAMES),
        relation_object=(rows + target).ravel(),
        relation_score=np.full(rows.size, 0.9),
    )


def measure_page(visible_count: int, directory: Path) -> None:
    """Write the video and its page, and print the page's load time and frame times.

    Args:
        visible_count: the number of objects in each frame.
        directory: receives the video and the page.
    """
    with open_video_writer(directory / "hour.mp4", FPS) as writer:
        for frame in range(FRAMES):
            writer.write(np.full((240, 320, 3), frame % 200, np.uint8))
    write_page(
        path := directory / "hour.html",
        open_video(directory / "hour.mp4"),
        build_graph(visible_count),
    )
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_function("document.querySelector('video')?.readyState >= 2")
        print(f"{path.stat().st_size / 1e6:.0f} MB, open in {time.perf_counter() - start:.2f} s")
        page.keyboard.press("Space")
        for name, zooms in (("Playing", False), ("Playing and zooming", True)):
            median, p95 = np.percentile(page.evaluate(_MEASURE_FRAME_TIMES, zooms), [50, 95])
            print(f"{name}: {median:.0f} ms a frame, and {p95:.0f} ms for the slowest 5%")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        measure_page(int(sys.argv[1]), Path(temporary_directory))
