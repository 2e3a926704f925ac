"""The trainers' data loaders and custom mappers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from detectron2.utils import comm
from model_samples import C4, DETECTOR, FPN
from trainer_samples import END_TO_END, run_trainer

from td2_d2 import DetectorTrainer, RelationTrainer
from td2_d2.data.mapper import VideoMapper
from td2_d2.errors import InputError


def test_trainer_accepts_any_iterable_as_loader(make_config):
    class ListLoaderTrainer(RelationTrainer):
        @classmethod
        def build_train_loader(cls, cfg):
            return list(cls.build_test_loader(cfg, "train"))

    assert run_trainer(ListLoaderTrainer, make_config({"SOLVER.EPOCHS": 2}))[0].iter == 14


def test_mapper_changes_apply_to_cached_features(make_config):
    cfg = make_config(C4 | {"INPUT.BOX_JITTER": 0, "INPUT.TRACK_JITTER": 0})

    def shift_boxes(record):
        return {**record, "graph": replace(record["graph"], boxes=record["graph"].boxes + 3)}

    features = build_model(cfg).features
    plain, shifted = (
        features.build_training_batch(RelationTrainer.build_train_loader(cfg, mapper)[0], "predcls")
        for mapper in (None, shift_boxes)
    )
    np.testing.assert_allclose(shifted.boxes, plain.boxes + 3)
    assert not torch.equal(shifted.appearance, plain.appearance)


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_loader_workers_load_disjoint_shards(make_config, monkeypatch):
    cfg = make_config(FPN | DETECTOR | {"DATALOADER.NUM_WORKERS": 1, "SOLVER.IMS_PER_BATCH": 4})
    shards = []
    for rank in range(2):
        with monkeypatch.context() as patch:
            patch.setattr(comm, "get_rank", lambda rank=rank: rank)
            patch.setattr(comm, "get_world_size", lambda: 2)
            loader = DetectorTrainer.build_train_loader(cfg)
        shards.append({image["file_name"] for image in next(iter(loader))})
    assert [len(shard) for shard in shards] == [2, 2] and not shards[0] & shards[1]


def test_mapper_mirrors_boxes_with_images_and_swaps_channels(make_config):
    cfg = make_config(END_TO_END | {"INPUT.MIRROR": True, "INPUT.FORMAT": "RGB"})
    (record,) = next(iter(RelationTrainer.build_test_loader(make_config(END_TO_END), "test")))
    np.random.seed(0)
    clips = [VideoMapper(cfg)(dict(record)) for _ in range(8)]
    mirrored = [not np.array_equal(clip["graph"].boxes, record["graph"].boxes) for clip in clips]
    assert 0 < sum(mirrored) < 8
    x1, y1, x2, y2 = record["graph"].boxes.T
    for clip, is_mirrored in zip(clips, mirrored):
        assert torch.equal(clip["images"], record["images"].flip([1, 3] if is_mirrored else [1]))
        assert not is_mirrored or np.allclose(clip["graph"].boxes, np.c_[80 - x2, y1, 80 - x1, y2])


def test_custom_test_mapper_output_reaches_model_or_is_rejected(make_config):
    class BlackImageTrainer(RelationTrainer):
        @classmethod
        def build_test_loader(cls, cfg, dataset_name):
            def replace_images(record):
                images = torch.zeros(len(record["graph"].frames), 3, 4, 4)
                return {**record, "images": images, "text": "dark"}

            return super().build_test_loader(cfg, dataset_name, replace_images)

    cfg = make_config(END_TO_END | {"INPUT.WINDOW": 3})
    BlackImageTrainer.test(cfg, model := build_model(cfg))
    assert {(r["text"], int(r["images"].sum()), len(r["images"])) for r in model.seen_records} == {
        ("dark", 0, 3),
        ("dark", 0, 1),
    }
    with pytest.raises(InputError, match="images"):
        BlackImageTrainer.test(make_config(C4), build_model(make_config(C4)))
