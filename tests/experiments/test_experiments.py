import csv
import json
import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from model_samples import write_data
from samples import FLAT_VOCABULARY, make_random_graph

from td2_d2.cli.main import main
from td2_d2.config import load_config
from td2_d2.config.loading import PACKAGED_CONFIG_DIR
from td2_d2.experiments import grid
from td2_d2.experiments.noisy import corrupt_tracks
from td2_d2.experiments.rendered import render_labels, sample_class_shift
from td2_d2.experiments.reversed import render_biased_video
from td2_d2.io.graphs import read_graphs
from td2_d2.structures.action_genome import ACTION_GENOME

GRID = """
variants:
  ar: {}
  bce: {MODEL.LOSS.NAME: bce}
tables:
  Losses: [ar, bce]
"""


@pytest.mark.parametrize(
    "path", sorted((PACKAGED_CONFIG_DIR / "grids").iterdir()), ids=lambda p: p.name
)
def test_packaged_grids_use_valid_config_keys(path):
    for settings in grid.read_grid(str(path)).variants.values():
        tuned = {key: values[0] for key, values in settings.pop("tune", {}).items()}
        arguments = [str(argument) for item in (settings | tuned).items() for argument in item]
        assert load_config("custom/td2_boxes.yaml", arguments)


def test_experiment_tunes_reports_and_resumes(demo_data, tmp_path, monkeypatch):
    (tmp_path / "grid.yaml").write_text(GRID)
    command = ["experiment", tmp_path / "grid.yaml", "--config-file", "custom/td2_boxes.yaml"]
    command += ["--data", demo_data, "--output", tmp_path, "--seeds", 2]
    command += ["--tune", "SOLVER.BASE_LR=0,0.01", "SOLVER.WARMUP_ITERS", 0, "SOLVER.EPOCHS", 1]
    command = list(map(str, command))
    assert main(command) == 0
    assert not (tmp_path / "bce/BASE_LR=0,seed=0/inference").exists()
    files = tmp_path.glob("bce/BASE_LR=0.01,seed=*/inference/test/results.json")
    recalls = [json.loads(file.read_text())["with_constraint"]["R@10"] for file in files]
    text = (tmp_path / "results.md").read_text()
    assert len(recalls) == 2
    assert f"| bce | {np.mean(recalls):.1f} ± {np.std(recalls, ddof=1):.1f} |" in text
    assert rf"bce & {np.mean(recalls):.1f} $\pm$" in (tmp_path / "results.tex").read_text()
    *_, row = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert float(row["R@10 std"]) == pytest.approx(np.std(recalls, ddof=1), abs=1e-4)
    assert (tmp_path / re.search(r"\]\((.+)\)", text)[1]).is_file()

    monkeypatch.setattr(grid, "run_training", None)
    assert main(command) == 0
    assert (tmp_path / "results.md").read_text() == text
    assert main([*command[:-1], "2"]) == 2


def test_corrupt_tracks_matches_requested_rates():
    graph, rng = make_random_graph(0, FLAT_VOCABULARY, frames=1000), np.random.default_rng(0)
    assert len(corrupt_tracks(graph, 0.1, 0, 0, rng).boxes) == pytest.approx(
        0.9 * len(graph.boxes), 0.03
    )
    noisy = corrupt_tracks(graph, 0, 0.05, 0.2, rng)
    assert np.mean(noisy.object_label != graph.object_label) == pytest.approx(0.2, abs=0.03)
    widths = graph.boxes[:, 2] - graph.boxes[:, 0]
    assert np.std((noisy.boxes - graph.boxes)[:, 0] / widths) == pytest.approx(0.05, abs=0.005)


def test_tracks_testbed_subsamples_frames_and_splits_by_prefix(demo_data, tmp_path):
    command = ["testbed", "tracks", str(demo_data), "--output", str(tmp_path)]
    assert main([*command, "--every", "4", "--val", "train01"]) == 0
    train, val = (read_graphs(tmp_path / f"{split}.jsonl.gz") for split in ("train", "val"))
    assert (len(train), len(val)) == (10, 4)
    assert train[0].frames.tolist() == [0, 4, 8, 12]
    assert main(command) == 2


def test_class_shift_changes_classes_and_keeps_predicates():
    graph = make_random_graph(1, ACTION_GENOME, presence=1)
    classes = sample_class_shift(graph, np.random.default_rng(2))
    plain, shifted = (
        next(render_labels(graph, np.random.default_rng(0), change)).objects
        for change in (None, classes)
    )
    assert [item[2] for item in plain] == [item[2] for item in shifted]
    assert [item[0] for item in plain] != [item[0] for item in shifted]
    assert sum(len(item[2]) for item in plain) == (graph.relation_frame == 0).sum()


def test_reversed_testbed_reverses_both_biases():
    rng, dominant = np.random.default_rng(0), []
    for is_reversed in (False, True):
        videos = [
            [frame.objects[1] for frame in render_biased_video(rng, is_reversed)]
            for _ in range(120)
        ]
        sides = Counter((video[0][0], video[0][2][0]) for video in videos)
        steps = Counter((a[2][1], b[2][1]) for video in videos for a, b in pairwise(video))
        dominant.append({*dict(sides.most_common(8)), *dict(steps.most_common(3))})
        assert sum(n for _, n in steps.most_common(3)) / steps.total() == pytest.approx(0.9, 0.03)
    assert not dominant[0] & dominant[1]
    assert len({first for first, _ in dominant[0]} & {first for first, _ in dominant[1]}) == 8 + 3


def test_shifted_testbed_keeps_true_labels_and_reverses_biases(tmp_path):
    source = write_data(tmp_path / "data", FLAT_VOCABULARY, train=60, test=30)
    command = ["testbed", "shifted", str(source), "--keep", "0.1", "--output", str(tmp_path)]
    assert main([*command, "--predicates", "swim"]) == 2
    assert main([*command, "--predicates", "Chase, near"]) == 0

    def read_relations(path):
        return {
            (g.video_id, g.object_frame[a], *g.object_id[[a, b]], *g.object_label[[a, b]], p)
            for g in read_graphs(path, FLAT_VOCABULARY)
            for a, p, b in zip(g.relation_subject, g.relation_predicate, g.relation_object)
        }

    names = "train", "val", "test", "test_shifted"
    splits = {name: read_relations(tmp_path / f"{name}.jsonl.gz") for name in names}
    assert splits["train"] | splits["val"] <= read_relations(source / "train.jsonl")
    expected = {row for row in read_relations(source / "test.jsonl") if row[-1] < 2}
    assert splits["test"] | splits["test_shifted"] == expected
    assert not {row[0] for row in splits["train"]} & {row[0] for row in splits["val"]}
    counts = {name: Counter(row[-3:] for row in rows) for name, rows in splits.items()}
    for pair in {triplet[:2] for triplet in counts["test"]}:
        leads = [count[(*pair, 0)] > count[(*pair, 1)] for count in counts.values()]
        assert leads[0] == leads[2] != leads[1] == leads[3]
