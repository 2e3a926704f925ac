import json
from collections import Counter

import numpy as np
import pytest
import torch
from dataset_samples import write_annotation
from detectron2.engine import SimpleTrainer
from model_samples import (
    C4,
    HEADS,
    META,
    NOISELESS,
    build_overrides,
    build_tiny_model,
    make_clip_features,
    make_small_graph,
    read_run_results,
    render_graph_images,
    run_train_command,
    write_data,
)
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from td2_d2.cli.main import main
from td2_d2.engine.features import training_clips
from td2_d2.engine.meta import EpisodeBatches, MetaBatch, MetaHook, MetaObjective
from td2_d2.engine.train_loop import TrainingLoop
from td2_d2.io.video.writer import open_video_writer

SOFT = {"MODEL.DTRANS.STRAIGHT_THROUGH": False}
SPARSE = {"META.SCHEDULE": "sparse", "META.SETS": "videos"}
CASES = {
    "soft selector": SOFT,
    "no selector": NOISELESS,
    "pixels": SOFT | C4 | {"MODEL.TASK": "sgcls"},
    "sttran": HEADS["sttran"] | C4 | {"MODEL.TASK": "sgcls", "MODEL.LOSS.NAME": "mlm"},
    "bce": SOFT | {"MODEL.LOSS.NAME": "bce"},
    "focal": SOFT | {"MODEL.LOSS.NAME": "focal", "MODEL.LOSS.EXCLUSIVE_SOFTMAX": False},
}


def build_model_and_batch(settings):
    model = build_tiny_model(settings | {"MODEL.LOSS.FOCUS_GRADIENT": True})
    support, *queries = (
        make_clip_features(make_small_graph(seed, frames=3), model) for seed in range(3)
    )
    return model.double(), MetaBatch(support, queries)


def compute_total_loss(model, batch):
    torch.manual_seed(1)  # the same noise each time
    return sum(model(batch).values())


def compute_gradient(loss, model):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*model.head.parameters()])])


@pytest.mark.parametrize("case", CASES)
def test_meta_gradient_matches_finite_differences(case):
    model, batch = build_model_and_batch(CASES[case])
    weights, alpha = [*model.head.parameters()], 0.01
    start = parameters_to_vector(weights).detach()

    def compute_reference(point):
        """Return the objective and the first-order gradient, with an explicit inner step."""
        vector_to_parameters(point, weights)
        support = compute_total_loss(model, batch.support)
        inner = compute_gradient(support, model)
        vector_to_parameters(point - alpha * inner, weights)
        query = sum(sum(model(each).values()) for each in batch.queries)
        return (support + query).item(), inner + compute_gradient(query, model)

    exact, first_order = (
        compute_gradient(compute_total_loss(MetaObjective(model, alpha, first), batch), model)
        for first in (False, True)
    )
    torch.testing.assert_close(first_order, compute_reference(start)[1])
    assert (exact - first_order).norm() > 0.01 * exact.norm()
    for direction in (torch.randn_like(start), exact - first_order):
        step = 1e-7 * direction / direction.norm()
        change = (compute_reference(start + step)[0] - compute_reference(start - step)[0]) / 2
        assert change == pytest.approx(float(exact @ step), rel=1e-4, abs=1e-13)


def test_zero_alpha_matches_plain_training():
    model, batch = build_model_and_batch({"MODEL.RELATION_HEAD.DROPOUT": 0.0})
    plain = compute_total_loss(model, batch.support) + sum(
        model(q)["loss_relations"] for q in batch.queries
    )
    meta = compute_total_loss(MetaObjective(model, 0.0), batch)
    torch.testing.assert_close(compute_gradient(meta, model), compute_gradient(plain, model))


def build_episode_batches(settings):
    model = build_tiny_model(META | settings)
    records = [{"graph": make_small_graph(seed, frames=4 + 3 * (seed % 4))} for seed in range(10)]
    return model, EpisodeBatches.from_config(model.cfg, training_clips(model, records))


@pytest.mark.parametrize("batch_size", [1, 3])
def test_sparse_epoch_covers_support_and_query_sets_once(batch_size):
    batches = build_episode_batches(SPARSE | {"SOLVER.IMS_PER_BATCH": batch_size})[1]
    video, count = batches.examples.video_indices, batches.steps_per_epoch
    for epoch in range(6):
        episode = batches.episodes.sample_episode(0, epoch)
        steps = [batches.planned(epoch * count + step) for step in range(count)]
        support = np.concatenate([step[0] for step in steps]).tolist()
        assert set(support) == set(np.flatnonzero(np.isin(video, episode.support)))
        assert len(support) == max(len(set(support)), count)  # no step is left empty
        query_counts = Counter(clip for step in steps for query in step[1:] for clip in query[0])
        sets = episode.queries.values()
        assert query_counts == Counter(
            c for videos in sets for c in np.flatnonzero(np.isin(video, videos))
        )
        assert np.ptp([len(step) for step in steps]) <= 1


@pytest.mark.parametrize("sets", ["pairs", "videos"])
def test_dense_schedule_weights_each_query_set_like_support_set(sets):
    model, batches = build_episode_batches(
        NOISELESS | {"SOLVER.IMS_PER_BATCH": 3, "META.SETS": sets}
    )
    video, count = batches.examples.video_indices, batches.steps_per_epoch
    assert count == np.ceil(len(video) / 3)  # as in plain training
    episode, weights = batches.episodes.sample_episode(0, 0), Counter()
    names = list(episode.queries)
    for step in range(count):
        support, (clips, numbers) = batches.planned(step)
        assert np.isin(video[support], episode.support).all() and len(clips) == 3
        for clip, number in zip(clips, numbers):
            assert video[clip] in episode.queries[names[number]]
            weights[names[number]] += batches[step].query_weight / 3 / count
    assert weights == pytest.approx(dict.fromkeys(names, 1), abs=len(names) / 3 / count)
    batch = batches[0]
    expected = len(names) * compute_total_loss(model, batch.queries[0])
    torch.testing.assert_close(MetaObjective(model, 0.0)(batch)["loss_query"], expected)


@pytest.mark.parametrize("schedule", ["dense", "sparse"])
def test_query_labels_only_pairs_of_its_set(schedule):
    batches = build_episode_batches({"META.SCHEDULE": schedule})[1]
    episode, masked_count = batches.episodes.sample_episode(0, 0), 0
    sets = [batches.episodes.pairs[rows].tolist() for rows in episode.pairs.values()]
    for step in range(batches.steps_per_epoch):
        assert batches[step].support.pair_labelled.all()
        for (clips, numbers), query in zip(batches.planned(step)[1:], batches[step].queries):
            clip_index = query.frame_clip[query.pair_frame]
            frame = query.frame_number[query.pair_frame]
            keys = np.c_[
                batches.examples.video_indices[clips[clip_index]], frame, query.track[query.pairs]
            ]
            expected = [
                key in sets[number] for key, number in zip(keys.tolist(), numbers[clip_index])
            ]
            assert query.pair_labelled.tolist() == expected
            assert np.bincount(clip_index, expected).all()
            masked_count += not all(expected)
    assert masked_count


def test_meta_hook_matches_in_simple_trainer_and_training_loop():
    def train_with_hook(make_trainer):
        model, batches = build_episode_batches(NOISELESS)
        trainer = make_trainer(model, batches, torch.optim.SGD(model.parameters(), 0.01))
        trainer.register_hooks([MetaHook(batches, 0.05)])
        trainer.train(0, 3)
        return parameters_to_vector(model.parameters())

    expected = train_with_hook(lambda model, _, optimizer: SimpleTrainer(model, [], optimizer))
    actual = train_with_hook(lambda model, _, optimizer: TrainingLoop(model, [], optimizer))
    torch.testing.assert_close(expected, actual)
    assert not torch.allclose(
        actual, parameters_to_vector(build_tiny_model(NOISELESS).parameters())
    )


def test_meta_training_evaluates_videos_protocol_on_vidvrd(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    for index in range(12):
        animal, action = [("dog", "chase"), ("cat", "watch")][index % 2]
        path = tmp_path / "vidvrd" / ("train" if index < 10 else "test") / f"v{index}.json"
        write_annotation(path, [(animal, 0, 60), ("ball", 0, 60)], [(0, action, 1, 0, 60)])
    settings = {"OUTPUT_DIR": tmp_path / "out", "INPUT.FRAME_STEP": 15, "SOLVER.EPOCHS": 8}
    assert (
        main(["train", "--config-file", "vidvrd/td2_boxes_meta.yaml", *build_overrides(settings)])
        == 0
    )
    assert read_run_results(tmp_path / "out", "vidvrd_test")["relation_detection"]["mAP"] == 100
    predictions = json.loads((tmp_path / "out/inference/vidvrd_test/predictions.json").read_text())
    assert set(predictions["results"]) == {"v10", "v11"}


@pytest.mark.parametrize("head", ["td2", "sttran"])
def test_meta_training_runs_on_video_files_in_bfloat16(tmp_path, head):
    graphs = [make_small_graph(seed, frames=3) for seed in range(5)]
    write_data(tmp_path, train=graphs)
    for graph in graphs:
        with open_video_writer(tmp_path / "videos" / f"{graph.video_id}.mp4", 10) as writer:
            for image in render_graph_images(graph):
                writer.write(image)
    settings = C4 | META | HEADS[head] | {"MODEL.TASK": "sgdet", "MODEL.PRECISION": "bfloat16"}
    assert run_train_command(tmp_path, tmp_path / "out", settings | {"DATASETS.HOLD_OUT": 0}) == 0
    last = json.loads((tmp_path / "out/metrics.json").read_text().splitlines()[-1])
    assert 0 < last["loss_query"] < np.inf
