from dataclasses import replace

import numpy as np
import pytest
from samples import make_random_graph

from td2_d2.errors import InputError
from td2_d2.io.video.sources import open_video
from td2_d2.structures import Timeline, list_spans
from td2_d2.visualize import overlay
from td2_d2.visualize.overlay import draw_frame, write_overlay
from td2_d2.visualize.text_rendering import LabelPlacer, render_chip

UPSCALE_FACTOR = 720 / 320


def build_frame_graph(frame, right):
    graph = make_random_graph(0, frames=1, objects=1, presence=1)
    return replace(graph, frames=np.array([frame]), boxes=np.array([[10.0, 100, right, 200]]))


def write_chunks(source, chunks, *arguments):
    write_overlay(source, iter(chunks), Timeline.from_chunks(chunks), *arguments)


def find_right_edge(image):
    bright_columns = np.flatnonzero(image[round(150 * UPSCALE_FACTOR)].max(1) > 100)
    return bright_columns[-1] / UPSCALE_FACTOR if len(bright_columns) else None


def test_boxes_are_interpolated_and_expire(tmp_path, black_clip):
    write_chunks(
        black_clip, [build_frame_graph(5, 100), build_frame_graph(10, 200)], tmp_path / "a.mp4"
    )
    edges = [find_right_edge(frame.image) for frame in open_video(tmp_path / "a.mp4").iter_frames()]
    assert edges[:5] == [None] * 5 and edges[16:] == [None] * 14
    assert edges[5:12] == pytest.approx([100, 120, 140, 160, 180, 200, 200], abs=2)


def test_relations_are_drawn_only_within_their_spans(tmp_path, black_clip, monkeypatch):
    graph = make_random_graph(0, frames=30, objects=2, presence=1)
    graph = graph.select_frames(np.isin(graph.frames, [0, 2, 4, 6, 22, 24, 26]))
    graph = graph.select_relations(graph.relation_predicate == graph.relation_predicate[0])
    drawn = []
    monkeypatch.setattr(overlay, "_upscale_image", lambda image: drawn.append(0) or image)
    monkeypatch.setattr(
        overlay, "draw_frame", lambda image, g, _: drawn.append(len(g.relation_score)) or image
    )
    write_chunks(black_clip, [graph], tmp_path / "a.mp4")
    spans = [frame for span in list_spans(graph) for frame in range(span.begin, span.end)]
    assert spans and np.flatnonzero(drawn).tolist() == spans and not set(spans) & {7, 14, 21}


def test_time_range_is_applied_and_missing_frame_raises(tmp_path, black_clip):
    write_chunks(black_clip, [make_random_graph(0, frames=30)], tmp_path / "a.mp4", 1, 1.5)
    assert len(open_video(tmp_path / "a.mp4").read_times()) == 5
    with pytest.raises(InputError, match="no frame 30"):
        write_chunks(black_clip, [build_frame_graph(30, 100)], tmp_path / "b.mp4", 2.8)
    assert not (tmp_path / "b.mp4").exists()


def test_draw_frame_returns_upscaled_copy():
    image, graph = np.zeros((96, 128, 3), np.uint8), make_random_graph(0, presence=1)
    drawn = draw_frame(image, graph, 2)
    assert drawn.shape == (540, 720, 3) and not image.any()
    assert (drawn != draw_frame(image, graph.select_relations(graph.relation_frame != 2), 2)).any()


def test_non_latin_characters_render_distinct_glyphs():
    first, second = (render_chip(text, 14, "#000000", "#ffffff") for text in ("ж", "ф"))
    assert not np.array_equal(first, second)


def test_labels_do_not_overlap_and_stay_in_bounds():
    image = np.zeros((50, 30, 3), np.uint8)
    placer = LabelPlacer(image)
    for _ in range(3):
        placer.draw_chip(np.full((10, 20, 4), 255, np.uint8), 25, -5)
    assert (image[..., 0] == 255).sum() == 3 * 200
