"""Prediction at other frame rates with a model trained at 30 fps."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from browser_samples import read_page_spans
from footage_samples import run_predict_command

from td2_d2 import VideoPredictor, read_graphs, to_networkx, write_graphs
from td2_d2.checkpoint.model_directory import read_config
from td2_d2.cli.main import main
from td2_d2.structures import VideoSceneGraph, find_spans, list_spans

DURATION_SECONDS = 12
PREDICATES = "run_past", "stroll_past"
SPEEDS = np.array([160, 80, 0])  # pixels/s; per frame, running at 60 fps equals strolling at 30


def build_scene(seed, times, fps=None):
    """Return a graph in which a person alternately runs, strolls and stands near a tree."""
    rng = np.random.default_rng(seed)
    change_times = np.r_[0, rng.uniform(1.2, 2.4, 12).cumsum()]
    gaits = rng.integers(1, 3, 12).cumsum() % 3
    gaits[change_times[:-1] > 8.5] = 2  # the undertrained model is unstable at the end of a track
    positions = [rng.uniform(700, 1100)]
    for speed, seconds in zip(SPEEDS[gaits], np.diff(change_times)):
        positions.append(positions[-1] + speed * seconds * np.sign(900 - positions[-1]))
    x = np.interp(times, change_times, positions)
    frame_gaits = gaits[np.searchsorted(change_times, times, "right") - 1]
    person = np.c_[x, 0 * x + 300, x + 80, 0 * x + 500]
    tree = np.tile([850.0, 100, 950, 400], (len(x), 1))
    moving_frames = np.flatnonzero(frame_gaits < 2)
    return VideoSceneGraph(
        f"scene{seed}",
        1920,
        1080,
        fps,
        ("person", "tree"),
        PREDICATES,
        frames=np.arange(len(x)),
        times=None if fps else times,
        object_frame=np.arange(len(x)).repeat(2),
        object_id=np.tile([4, 9], len(x)),
        object_label=np.tile([0, 1], len(x)),
        boxes=np.stack([person, tree], 1).reshape(-1, 4),
        object_score=np.ones(2 * len(x)),
        relation_subject=2 * moving_frames,
        relation_predicate=frame_gaits[moving_frames],
        relation_object=2 * moving_frames + 1,
        relation_score=np.ones(len(moving_frames)),
    )


def build_cfr_scene(seed, fps):
    """Return a scene with the constant frame rate `fps`."""
    return build_scene(seed, np.arange(DURATION_SECONDS * fps) / fps, float(fps))


def build_vfr_scene(seed):
    """Return a scene at 15 to 60 fps: piecewise constant for even `seed`, random for odd."""
    rng = np.random.default_rng(seed)
    intervals = (
        rng.uniform(1 / 60, 1 / 15, 720)
        if seed % 2
        else 1 / rng.choice([15, 24, 60], 36).repeat(20)
    )
    times = np.r_[0, intervals.cumsum()]
    return build_scene(seed, times[times < DURATION_SECONDS])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gaits")
    for split, seeds in (("train", range(100, 124)), ("val", (200, 201)), ("test", (300, 301))):
        write_graphs(directory / f"{split}.jsonl", [build_cfr_scene(seed, 30) for seed in seeds])
    settings = ["OUTPUT_DIR", str(directory / "model"), "SOLVER.MAX_ITER", "400"]
    command = ["train", "--config-file", "custom/td2_boxes.yaml", "--data", str(directory)]
    assert main([*command, *settings]) == 0
    return directory / "model"


def get_events(graph):
    spans = list_spans(graph)
    return [s.triplet for s in spans], np.array([(s.start_seconds, s.end_seconds) for s in spans])


@pytest.mark.parametrize("seed", range(6))
def test_events_are_invariant_to_frame_rate(model, seed):
    predictor = VideoPredictor(model)
    triplets, times = get_events(predictor(build_cfr_scene(seed, 30)))
    expected_triplets, expected_times = get_events(build_cfr_scene(seed, 30))
    # Training results vary slightly between CPU types, so the time tolerance is wide.
    assert triplets == expected_triplets and times == pytest.approx(expected_times, abs=0.5)
    for video in (build_cfr_scene(seed, 15), build_cfr_scene(seed, 60), build_vfr_scene(seed)):
        other_triplets, other_times = get_events(predictor(video))
        assert other_triplets == triplets
        assert other_times == pytest.approx(times, abs=1 / 15 + 1e-6)


def test_model_without_input_fps_warns_and_does_not_resample(model, caplog):
    assert read_config(model).INPUT.FPS == 30
    triplets, _ = get_events(build_cfr_scene(0, 60))
    assert (
        get_events(VideoPredictor(model, ["INPUT.FPS", 0])(build_cfr_scene(0, 60)))[0] != triplets
    )
    assert "add INPUT.FPS" in caplog.text


def test_gap_between_frames_does_not_affect_adjacent_events(model):
    predictor, first, second = VideoPredictor(model), build_cfr_scene(0, 30), build_cfr_scene(1, 30)
    joined = VideoSceneGraph.cat([first, replace(second, frames=second.frames + 18_000)])
    triplets, times = get_events(predictor(first))
    second_triplets, second_times = get_events(predictor(second))
    joined_triplets, joined_times = get_events(predictor(joined))
    assert joined_triplets == triplets + second_triplets
    assert joined_times == pytest.approx(np.r_[times, second_times + 600], abs=1 / 15)


def test_training_reports_event_metrics_for_model_and_lookup_table(model):
    results = json.loads((model / "inference/test/results.json").read_text())
    event_count = sum(len(list_spans(build_cfr_scene(seed, 30))) for seed in (300, 301))
    expected = {
        "precision": 100,
        "recall": 100,
        "F1": 100,
        "true": event_count,
        "predicted": event_count,
    }
    assert results["events"] == expected
    assert results["lookup_table_events"]["F1"] < 30
    assert "precision" in (model / "log.txt").read_text()


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "SMOOTH 0 HYSTERESIS 0.6 MAX_GAP 9",
        "MIN_LENGTH 55",
        "MAX_SPANS 2",
        "THRESHOLD 0.0 TOP_K 1",
    ],
)
def test_all_outputs_contain_the_evaluated_spans(model, tmp_path, monkeypatch, settings):
    monkeypatch.chdir(tmp_path)
    video, rng = build_cfr_scene(3, 60), np.random.default_rng(0)
    video = video.select_objects(np.repeat(rng.random(len(video.frames) // 2) > 0.05, 4))
    write_graphs(
        "in.json", [replace(video, boxes=video.boxes + rng.normal(0, 3, video.boxes.shape))]
    )
    overrides = [
        token if i % 2 else f"TEST.SPANS.{token}" for i, token in enumerate(settings.split())
    ]
    arguments = "in.json", "--model", model, *overrides
    assert (
        run_predict_command(*arguments, "--output", "g.json", "--csv", "a.csv", "--html", "a.html")
        == 0
    )
    assert (
        run_predict_command(*arguments, "--output", "all.json", "--csv", "b.csv", "--all-scores")
        == 0
    )
    assert main(["view", "g.json", "--csv", "c.csv"]) == 0
    text = (tmp_path / "a.csv").read_text()
    assert text == (tmp_path / "b.csv").read_text() == (tmp_path / "c.csv").read_text()

    predictor = VideoPredictor(model, overrides)
    evaluated_spans = find_spans(predictor("in.json", all_scores=True), predictor.span_settings)
    expected = sorted(
        (s.predicate, round(s.start_seconds, 4), round(s.end_seconds, 4)) for s in evaluated_spans
    )
    rows = csv.DictReader(text.splitlines())
    assert expected == sorted((r["predicate"], float(r["start"]), float(r["end"])) for r in rows)
    for graph in (read_graphs("g.json")[0], predictor("in.json")):
        edges = [edge for *_, edge in to_networkx(graph).edges(data=True)]
        edge_spans = [(e["predicate"], e["begin"], e["end"]) for e in edges]
        assert sorted(edge_spans) == sorted((s.predicate, s.begin, s.end) for s in evaluated_spans)
    page_spans = [(name.replace(" ", "_"), *times) for name, *times in read_page_spans("a.html")]
    assert evaluated_spans and sorted(page_spans) == expected
