"""Compare td2_d2's tracker and shot detector with those of `trackers` and PySceneDetect.

    python tools/compare_tracking.py tracks mot17    # a directory for each sequence, with det.txt
    python tools/compare_tracking.py shots videos    # a directory of edited videos

td2_d2 runs with its defaults. Each library's row is the best of a grid of its settings on the same
data, which favors the library.
"""

import argparse
from collections.abc import Callable, Iterator
from configparser import ConfigParser
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import scenedetect
import supervision as sv
import trackers
from trackers.eval import evaluate_mot_sequences

from td2_d2 import VideoPredictor, VideoSceneGraph
from td2_d2.config.stage_settings import ShotSettings
from td2_d2.inference.tracking.shots import ShotDetector
from td2_d2.io.video.sources import Frame, open_video
from td2_d2.structures import FrameBatch

_RATE = 5  # frames per second, as the starter samples them

type TrackFunction = Callable[[Path], np.ndarray]
"""Returns a sequence's rows of frame (from 1), id, x1, y1, x2, y2."""


def track_with_predictor(sequence: Path) -> np.ndarray:
    """Track a sequence's detections as ``td2 predict --boxes`` does, on blank frames."""
    parser = ConfigParser()
    parser.read(sequence / "seqinfo.ini")
    height, width, length = (
        parser.getint("Sequence", key) for key in ("imHeight", "imWidth", "seqLength")
    )
    images = [np.zeros((height, width, 3), np.uint8)] * length
    graph = VideoPredictor()(images, sequence / "det.txt", fps=_RATE)
    return np.c_[graph.frames[graph.object_frame] + 1, graph.object_id, graph.boxes]


def _track_with_library(create_tracker: Callable[[], Any], sequence: Path) -> np.ndarray:
    rows, tracker, results = np.loadtxt(sequence / "det.txt", delimiter=","), create_tracker(), []
    for frame in range(1, int(rows[:, 0].max()) + 1):
        selected = rows[rows[:, 0] == frame]
        boxes = sv.xywh_to_xyxy(selected[:, 2:6])
        tracked = tracker.update(sv.Detections(boxes, confidence=selected[:, 6]))
        results.append(np.c_[np.full(len(tracked), frame), tracked.tracker_id, tracked.xyxy])
    return np.concatenate([each[each[:, 1] >= 0] for each in results])


def evaluate_tracks(root: Path, track: TrackFunction) -> tuple[float, int]:
    """Return the IDF1 and the number of id switches, by the evaluator of `trackers`.

    Args:
        root: has a directory for each sequence, with det.txt, gt.txt and seqinfo.ini.
        track: the tracker to evaluate.
    """
    with TemporaryDirectory() as truth_directory, TemporaryDirectory() as result_directory:
        for sequence in sorted(root.iterdir()):
            rows, name = track(sequence), f"{sequence.name}.txt"
            table = np.c_[rows[:, :4], rows[:, 4:] - rows[:, 2:4], np.ones(len(rows))]
            np.savetxt(Path(result_directory, name), table, "%.10g", ",")
            Path(truth_directory, name).symlink_to((sequence / "gt.txt").absolute())
        metrics = ["CLEAR", "Identity"]
        result: Any = evaluate_mot_sequences(truth_directory, result_directory, metrics=metrics)
    return result.aggregate.Identity.IDF1, result.aggregate.CLEAR.IDSW


def _compare_trackers(root: Path) -> Iterator[str]:
    results = {"td2_d2": evaluate_tracks(root, track_with_predictor)}
    factories: dict[str, Callable[..., Any]] = {
        "ByteTrack": trackers.ByteTrackTracker,
        "BoT-SORT": partial(trackers.BoTSORTTracker, enable_cmc=False),  # there are no pixels
        "C-BIoU": trackers.CBIoUTracker,
    }
    for name, factory in factories.items():
        grid = [
            partial(
                factory,
                frame_rate=_RATE,
                lost_track_buffer=buffer,
                track_activation_threshold=threshold,
                high_conf_det_threshold=threshold - 0.1,
                minimum_consecutive_frames=1,
            )
            for buffer, threshold in product((30, 60), (0.5, 0.7))
        ]
        results[name] = max(evaluate_tracks(root, partial(_track_with_library, g)) for g in grid)
    for name, (idf1, switch_count) in results.items():
        yield f"{name}: IDF1 {idf1:.1%}, {switch_count} id switches"


def _detect_cuts(frames: list[Frame]) -> set[int]:
    batches = (FrameBatch(VideoSceneGraph("", 0, 0), [frame.image]) for frame in frames)
    results = ShotDetector(ShotSettings()).process_all(batches)
    return {index for index, frame in enumerate(results) if frame.starts_shot}


def _detect_library_cuts(create_detector: Callable[[], Any], frames: list[Frame]) -> set[int]:
    detector, cuts = create_detector(), []
    for index, frame in enumerate(frames):
        step = max(1, frame.image.shape[1] // 256)  # the library's own downscaling
        timecode = scenedetect.FrameTimecode(index, float(_RATE))
        cuts += detector.process_frame(timecode, np.ascontiguousarray(frame.image[::step, ::step]))
    return {cut.frame_num for cut in cuts}


def _compare_shot_detectors(root: Path) -> Iterator[str]:
    """The reference is PySceneDetect's default detector on every frame, which needs no labels."""
    content = partial(scenedetect.ContentDetector, min_scene_len=0)
    adaptive = partial(scenedetect.AdaptiveDetector, min_scene_len=0)
    methods: dict[tuple[str, float], Callable[[list[Frame]], set[int]]] = {
        ("td2_d2", 0): _detect_cuts
    }
    for value in (27.0, 32.0, 37.0, 42.0, 47.0):
        methods["ContentDetector", value] = partial(_detect_library_cuts, partial(content, value))
    for value in (1.5, 2.0, 2.5, 3.0):
        methods["AdaptiveDetector", value] = partial(_detect_library_cuts, partial(adaptive, value))
    counts = {key: np.zeros(2, int) for key in methods}  # the missed cuts and the extra ones
    cut_count = 0
    for path in sorted(root.iterdir()):
        frames = list(open_video(path).iter_frames(rate=_RATE))
        scenes = scenedetect.detect(str(path), scenedetect.AdaptiveDetector())
        indices = np.searchsorted([f.number for f in frames], [s.frame_num for s, _ in scenes[1:]])
        expected = set(indices.tolist()) - {0, len(frames)}
        cut_count += len(expected)
        for key, detect in methods.items():
            actual = detect(frames)
            counts[key] += len(expected - actual), len(actual - expected)
    for name in dict.fromkeys(name for name, _ in methods):
        missed, extra = min((errors for key, errors in counts.items() if key[0] == name), key=sum)
        yield f"{name}: misses {missed} of {cut_count} cuts, and adds {extra}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    comparisons = {"tracks": _compare_trackers, "shots": _compare_shot_detectors}
    parser.add_argument("comparison", choices=comparisons, help="what to compare")
    parser.add_argument("directory", type=Path, help="the data")
    args = parser.parse_args()
    print(*comparisons[args.comparison](args.directory), sep="\n")
