"""Benchmarks of both evaluators against plain loops, which must produce the same metrics."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..evaluation import evaluate_frames, evaluate_videos
from ..evaluation.frame_recall import CONSTRAINTS
from ..io.graphs import write_graphs
from ..structures.action_genome import ACTION_GENOME
from . import inputs, loops
from .timing import Row, measure_command, time_function


def _benchmark_frame_evaluation(video_count: int, directory: Path) -> Iterator[Row]:
    truth = [inputs.generate_labeled_video(seed) for seed in range(video_count)]
    predictions = [inputs.generate_scored_video(seed) for seed in range(video_count)]
    unit = f"{video_count * inputs.FRAMES_PER_VIDEO:,} frames"
    evaluate, reference = partial(evaluate_frames, truth, predictions, ACTION_GENOME), {}
    baseline = time_function(
        lambda: reference.update(
            {
                c: loops.compute_frame_metrics(truth, predictions, ACTION_GENOME, c)
                for c in CONSTRAINTS
            }
        )
    )
    results = evaluate()
    assert all(
        math.isclose(results[c]["R@20"], reference[c]["R@20"], abs_tol=1e-3) for c in reference
    )
    yield Row("Frame-level evaluation", unit, time_function(evaluate, 3), "plain loops", baseline)

    files = directory / "truth.jsonl.gz", directory / "predictions.jsonl.gz"
    for path, graphs in zip(files, (truth, predictions)):
        write_graphs(path, graphs)
    options = "--truth", files[0], "--predictions", files[1]
    cost = measure_command("evaluate", "frames", *options, "--output", directory / "results.json")
    yield Row("td2 evaluate frames", unit, cost.seconds, peak_mb=(cost.peak_mb,))


def _benchmark_video_evaluation(video_count: int) -> Row:
    truth = {str(seed): inputs.generate_tubes(seed, 24) for seed in range(video_count)}
    predictions = {
        str(seed): inputs.generate_tubes(video_count + seed, 200) for seed in range(video_count)
    }
    true, predicted = (
        {name: loops.to_tracked_relations(v) for name, v in tubes.items()}
        for tubes in (truth, predictions)
    )
    evaluate, reference = partial(evaluate_videos, true, predicted), {}
    baseline = time_function(
        lambda: reference.update(loops.compute_video_metrics(truth, predictions))
    )
    assert math.isclose(evaluate()["relation_detection"]["mAP"], reference["mAP"], abs_tol=1e-3)
    seconds = time_function(evaluate, 3)
    return Row("Video-level evaluation", f"{video_count} videos", seconds, "plain loops", baseline)


def benchmark_evaluation(directory: Path, quick: bool) -> Iterator[Row]:
    """Yield the timings of the frame-level and video-level evaluators.

    Args:
        directory: a temporary directory for the generated inputs.
        quick: use tiny inputs.
    """
    for video_count in (10,) if quick else (100, 2480):
        yield from _benchmark_frame_evaluation(video_count, directory)
    yield from map(_benchmark_video_evaluation, (4,) if quick else (20, 200))
