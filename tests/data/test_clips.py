import numpy as np
import pytest
from model_samples import NOISELESS, build_tiny_model, make_clip_features
from samples import FLAT_VOCABULARY, GROUPED_VOCABULARY, make_random_graph

from td2_d2.data.loader import sample_batches
from td2_d2.data.targets import BoxAugmentation
from td2_d2.data.windows import SlidingWindows, split_into_windows
from td2_d2.engine.features import training_clips
from td2_d2.structures import FrameBatch, VideoSceneGraph


def test_windows_and_batches_contain_each_index_once():
    rng = np.random.default_rng(0)
    for _ in range(100):
        count, length, step, gap = rng.integers(1, [90, 20, 9, 4]).tolist()
        windows = split_into_windows(
            VideoSceneGraph("v", 9, 9, 30.0, frames=gap * np.arange(count)), length, step, 30
        )
        assert sorted(np.concatenate(windows)) == list(range(count))
        assert all(0 < len(rows) <= length and len(set(np.diff(rows))) < 2 for rows in windows)
        steps = -(-count // length)
        batches = sample_batches(np.arange(count), rng.random(count), steps, rng)
        assert sorted(np.concatenate(batches)) == list(range(count)) and len(batches) == steps
        assert all(0 < len(batch) <= length for batch in batches)


@pytest.mark.parametrize("seed", range(10))
def test_sliding_windows_follow_timestamps_regardless_of_chunking(seed):
    rng = np.random.default_rng(seed)
    frames = np.arange(400) + 9000 * (np.arange(400) > 250)
    times = rng.uniform(1 / 60, 1 / 15, frames[-1] + 1).cumsum()[frames]
    video = FrameBatch(VideoSceneGraph("v", 9, 9, frames=frames, times=times), fps=30)

    def build_windows(chunk_index):
        chunks = (video.select_frames(chunk_index == index) for index in np.unique(chunk_index))
        return list(SlidingWindows(FrameBatch.cat, 16, 5, 30).process_all(chunks))

    unchunked = build_windows(np.zeros(400))
    assert (
        np.concatenate([output_frames for _, output_frames in unchunked]).tolist()
        == frames.tolist()
    )
    for (clips, output_frames), (chunked_clips, _) in zip(
        unchunked, build_windows(np.sort(rng.integers(0, 50, 400))), strict=True
    ):
        assert [c.frame_number.tolist() for c in clips] == [
            c.frame_number.tolist() for c in chunked_clips
        ]
        assert set(output_frames) <= {number for clip in clips for number in clip.frame_number}
        for clip in clips:
            assert len(clip.frame_tick) <= 16 and (np.diff(clip.frame_tick) < 10).all()


@pytest.mark.parametrize(
    "vocabulary", [GROUPED_VOCABULARY, FLAT_VOCABULARY], ids=["grouped", "flat"]
)
def test_training_clips_contain_each_labeled_relation_once(vocabulary):
    graph = make_random_graph(0, vocabulary, frames=12)
    graph.object_id[:] = 50 - 7 * graph.object_id
    record = {"graph": graph, "labelled": graph.frames != 5}
    settings = {"INPUT.WINDOW": 4, "INPUT.FRAME_STEP": 2, "MODEL.LINKING.TRUST_IDS": False}
    clips = training_clips(build_tiny_model(NOISELESS | settings, vocabulary), [record])
    batch, actual = clips.build_batch(np.arange(len(clips)), np.random.default_rng(0)), []
    for pair, predicate in np.argwhere(batch.targets):
        pair_x1 = batch.boxes[batch.pairs[pair], 0].tolist()
        actual.append(
            (predicate, *(pair_x1[::-1] if vocabulary.is_reversed[predicate] else pair_x1))
        )
    pair_x1 = graph.boxes[graph.relation_subject, 0], graph.boxes[graph.relation_object, 0]
    assert sorted(actual) == sorted(zip(graph.relation_predicate, *pair_x1))
    assert np.array_equal(batch.pair_labelled, batch.frame_number[batch.pair_frame] != 5)


def test_box_augmentation_keeps_boxes_valid_and_input_unchanged():
    clip, rng = make_clip_features(make_random_graph(0)), np.random.default_rng(0)
    original_boxes = clip.boxes.copy()
    for _ in range(5):
        boxes = BoxAugmentation(0.5, 0.5, mirror=True)(clip, rng).boxes
        assert (boxes[:, 2:] >= boxes[:, :2]).all() and (boxes != original_boxes).all()
    assert np.array_equal(clip.boxes, original_boxes)
