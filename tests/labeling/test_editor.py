"""End-to-end tests of ``td2 label`` in a browser."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from browser_samples import drag_mouse, get_lane_point, get_stage_point, launch_chromium
from footage_samples import CLIP_SIZE, ColorDetector, run_predict_command, write_clip
from label_samples import serve_directory

from td2_d2 import read_graphs, write_graphs
from td2_d2.cli.main import main
from td2_d2.inference import pipeline
from td2_d2.io.tabular.span_table import read_spans


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    context, errors = browser.new_context(viewport={"width": 1400, "height": 1000}), []
    page = context.new_page()

    def check_request(request):
        if not request.url.startswith("http://127.0.0.1:"):
            errors.append(request.url)

    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", check_request)
    yield page
    context.close()
    assert not errors


def wait_for_video(page, name):
    page.wait_for_function("name => document.title == name", arg=name, timeout=300_000)


def wait_until_saved(page):
    page.locator("#status", has_text=re.compile("^Saved$")).wait_for(timeout=10_000)


def press_and_save(page, *keys, answer=None):
    """Press ``keys``, type ``answer`` into the name prompt if it is set, and wait for the save."""
    page.evaluate("document.querySelector('#status').textContent = ''")
    for key in keys:
        page.keyboard.press(key)
    if answer:
        page.fill("#answer", answer)
        page.keyboard.press("Enter")
    wait_until_saved(page)


def test_editor_draws_trims_renames_accepts_and_undoes_spans(page, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "load_detector", lambda cfg: ColorDetector())
    for name in "ab":
        write_clip(tmp_path / f"videos/{name}.mp4", frames=40)

    def read_labels():
        return [(row.predicate, row.frames) for row in read_spans(tmp_path / "relations.csv")]

    with serve_directory(tmp_path) as url:
        page.goto(url)
        wait_for_video(page, "a.mp4")
        proposed = page.locator(".bar.proposed").count()
        press_and_save(page, "n", "a")
        ((accepted, _),) = read_labels()
        assert page.locator(".bar.proposed").count() == proposed - 1 > 0
        press_and_save(page, "x")
        press_and_save(page, "X")
        assert page.locator(".bar").count() == 0 and not read_labels()

        name = "=<img src=x> & co"
        press_and_save(page, "t", answer=name)
        drag_mouse(
            page, get_stage_point(page, 50, 90, CLIP_SIZE), get_stage_point(page, 31, 26, CLIP_SIZE)
        )
        lane = page.locator("#draft .lane")
        drag_mouse(page, get_lane_point(lane, 0.26), get_lane_point(lane, 0.51))
        wait_until_saved(page)
        assert read_labels() == [(name, (10, 20))] and page.inner_text("#rows b") == name
        lane = page.locator("#rows .lane")
        drag_mouse(page, get_lane_point(lane, 0.525), get_lane_point(lane, 0.76))
        wait_until_saved(page)
        assert read_labels() == [(name, (10, 30))]
        page.mouse.click(*get_lane_point(lane, 0.39))
        press_and_save(page, "[")
        press_and_save(page, "r", answer=accepted.upper())
        assert [frames for _, frames in read_labels()] == [(15, 30)] and read_labels()[0][0] != name

        page.reload()
        press_and_save(page, "Control+z")
        assert read_labels() == [(name, (15, 30))] and page.locator("img").count() == 0
        page.keyboard.press("PageDown")
        wait_for_video(page, "b.mp4")
        page.keyboard.press("e")
        page.close()  # without waiting for the save
        page = page.context.new_page()
        page.goto(url + "1/")
        page.get_by_text("Nothing happens here").wait_for(timeout=5000)
    page.keyboard.press("e")
    page.get_by_text("Not saved.").wait_for()


# For each clip: (subject, predicate, object, start, end), with times as fractions of the duration.
SPANS = {
    "hand_and_bottles.mp4": [
        (2, "hold", 1, 0.005, 0.16),
        (2, "hold", 6, 0.49, 0.6),
        (2, "hold", 0, 0.82, 0.9),
        (1, "left of", 0, 0.005, 0.89),
        (6, "left of", 1, 0.49, 0.97),
        (6, "left of", 0, 0.49, 0.89),
    ],
    "store_aisle.mp4": [
        (0, "stand at", 12, 0.005, 0.97),
        (1, "left of", 0, 0.005, 0.97),
        (4, "left of", 11, 0.005, 0.97),
        (1, "left of", 12, 0.005, 0.97),
    ],
}


def get_node_center(page, name):
    box = page.locator("#boxes .node", has_text=re.compile(f" {name}$")).bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def label_spans(page, spans):
    """For each span, drag between its objects, click its predicate, and drag on the timeline."""
    for subject, predicate, target, start, end in spans:
        page.mouse.click(*get_lane_point(page.locator("#ticks"), (start + end) / 2))  # seek
        drag_mouse(page, get_node_center(page, subject), get_node_center(page, target))
        page.click(f"#choices >> text={predicate}")
        lane = page.locator("#draft .lane")
        drag_mouse(page, get_lane_point(lane, start), get_lane_point(lane, end))
        wait_until_saved(page)


def test_labeling_three_clips_trains_model_that_reproduces_labels(
    page, shared, tmp_path, monkeypatch
):
    """Use the starter model's tracks from starter_tracks.jsonl.gz, minus most tableware."""
    monkeypatch.chdir(tmp_path)
    Path("clips/videos").mkdir(parents=True)
    for graph in read_graphs(Path(__file__).with_name("starter_tracks.jsonl.gz")):
        shutil.copy(shared / "data/clips" / graph.video_id, "clips/videos")
        if graph.video_id == "store_aisle.mp4":  # its two people swap ids in frame 33
            original, is_swapped = (
                graph,
                (graph.frames[graph.object_frame] >= 33) & (graph.object_id < 2),
            )
            graph = replace(graph, object_id=graph.object_id ^ is_swapped)
        write_graphs(f"clips/tracks/{Path(graph.video_id).stem}.json", [graph])

    with serve_directory(Path("clips")) as url:
        page.goto(url)
        wait_for_video(page, "hand_and_bottles.mp4")
        for name in ("hold", "left of", "stand at"):
            press_and_save(page, "t", answer=name)
        page.select_option("#subject", "2")
        for hand in ("7", "9"):
            page.select_option("#object", hand)
            press_and_save(page, "m")
        label_spans(page, SPANS["hand_and_bottles.mp4"])
        page.keyboard.press("PageDown")
        wait_for_video(page, "person_at_table.mp4")
        press_and_save(page, "e")
        page.keyboard.press("PageDown")
        wait_for_video(page, "store_aisle.mp4")
        for _ in range(11):
            page.keyboard.press("ArrowRight")
        drag_mouse(page, get_node_center(page, 0), get_node_center(page, 1))
        press_and_save(page, "w")
        page.keyboard.press("B")
        page.fill("#answer", "shelf")
        page.keyboard.press("Enter")
        page.locator("#stage.drawing").wait_for()
        for top in (5, 9):
            drag_mouse(
                page,
                *(get_stage_point(page, *point, (480, 270)) for point in ((400, top), (478, 265))),
            )
            wait_until_saved(page)
            page.keyboard.press("ArrowRight")
        page.keyboard.press("Escape")
        label_spans(page, SPANS["store_aisle.mp4"])
        page.reload()
        assert page.locator("#rows .bar").count() == 4
        assert page.locator("#videos option", has_text="✓").count() == 3

    (corrected,) = read_graphs("clips/tracks/store_aisle.json")
    assert np.array_equal(
        corrected.boxes[corrected.object_id == 0], original.boxes[original.object_id == 0]
    )
    assert (corrected.object_id == 12).sum() == len(corrected.frames)
    assert main(["prepare", "labels", "clips", "--output", "prepared"]) == 0
    config = ["--config-file", "custom/td2_boxes.yaml", "--data", "prepared"]
    assert main(["train", *config, "OUTPUT_DIR", "model"]) == 0
    for video in sorted(Path("clips/videos").iterdir()):
        boxes = ["--boxes", f"clips/tracks/{video.stem}.json"]
        assert (
            run_predict_command(
                video, "--model", "model", *boxes, "--output", f"results/{video.stem}.json"
            )
            == 0
        )
    assert main(["search", "results", "--csv", "found.csv"]) == 0
    results, labels = (
        read_spans("found.csv"),
        [row for row in read_spans("clips/relations.csv") if row.frames],
    )
    assert len(labels) == 10 and not any(row.video == "person_at_table.mp4" for row in results)
    for label in labels:
        key = label.video, label.subject_id, label.predicate, label.object_id
        (match,) = (
            row
            for row in results
            if (row.video, row.subject_id, row.predicate, row.object_id) == key
        )
        assert match.seconds == pytest.approx(label.seconds, abs=0.5)
