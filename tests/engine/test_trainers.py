"""The trainers as replacements for ``DefaultTrainer``: overrides, checkpoints and resuming."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.engine import EvalHook, HookBase
from detectron2.evaluation import DatasetEvaluator, inference_on_dataset, print_csv_format
from detectron2.modeling import build_model
from detectron2.utils.events import EventWriter, get_event_storage
from model_samples import C4, DETECTOR, FPN, assert_same_weights
from trainer_samples import run_trainer

from td2_d2 import DetectorTrainer, RelationTrainer, VideoPredictor
from td2_d2.checkpoint.model_directory import read_info
from td2_d2.errors import InputError


@pytest.mark.parametrize(
    ("trainer_class", "settings"),
    [(RelationTrainer, C4 | {"MODEL.TASK": "sgdet"}), (DetectorTrainer, FPN | DETECTOR)],
)
def test_detection_checkpointer_loads_complete_model(
    make_config, tmp_path, trainer_class, settings
):
    cfg = make_config(settings | {"SOLVER.AVERAGE": 0})
    dumped = cfg.dump()
    trainer, results = run_trainer(trainer_class, cfg)
    assert cfg.dump() == dumped
    model = trainer_class.build_model(cfg)
    loader = trainer_class.build_test_loader(cfg, "test")
    inference_on_dataset(model, loader, None)  # a first use, with other weights
    DetectionCheckpointer(model).load(str(tmp_path / "out/model_final.pth"))
    torch.testing.assert_close(model.state_dict(), trainer.model.state_dict())
    assert json.dumps(trainer_class.test(cfg, model)) == json.dumps(results)
    if trainer_class is RelationTrainer:
        with torch.no_grad():
            expected, actual = (
                m.eval()(next(iter(loader)))[0]["graph"] for m in (trainer.model, model)
            )
        np.testing.assert_equal(vars(expected), vars(actual))


def test_trainer_never_overwrites_model(make_config):
    run_trainer(RelationTrainer, make_config())
    with pytest.raises(InputError, match="earlier model"):
        RelationTrainer(make_config()).train()


class StepCountHook(HookBase):
    steps = 0

    def before_step(self):
        self.steps += 1
        if self.trainer.iter == self.trainer.stop_at:
            raise KeyboardInterrupt

    def state_dict(self):
        return {"steps": np.int64(self.steps)}

    def load_state_dict(self, state):
        self.steps = state["steps"]


class LearningRateWriter(EventWriter):
    def write(self):
        self.last = get_event_storage().latest()["lr"][0]


class VideoCountEvaluator(DatasetEvaluator):
    def reset(self):
        self.count = 0

    def process(self, inputs, outputs):
        self.count += len(outputs)

    def evaluate(self):
        return {"custom": {"videos": self.count}}


class CustomTrainer(RelationTrainer):
    stop_at = None

    @classmethod
    def build_optimizer(cls, cfg, model):
        return torch.optim.RMSprop(model.head.parameters(), 0.01)

    @classmethod
    def build_lr_scheduler(cls, cfg, optimizer):
        return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    @classmethod
    def build_train_loader(cls, cfg):
        def jitter_boxes(record):
            graph = record["graph"]
            return {**record, "graph": replace(graph, boxes=graph.boxes + np.random.rand())}

        return super().build_train_loader(cfg, jitter_boxes)

    @classmethod
    def build_evaluator(cls, cfg, dataset_name):
        return VideoCountEvaluator()

    def build_hooks(self):
        self.step_counter = StepCountHook()
        return [self.step_counter, *super().build_hooks()]

    def build_writers(self):
        self.rate_writer = LearningRateWriter()
        return [self.rate_writer]


def test_custom_trainer_resumes_exactly(make_config, tmp_path, monkeypatch):
    settings = {"SOLVER.EPOCHS": 2, "SOLVER.CHECKPOINT_PERIOD": 3, "TEST.BEST_BY": "custom/videos"}
    trainer, results = run_trainer(CustomTrainer, make_config(settings))
    assert results == {"custom": {"videos": 3}} and read_info(tmp_path / "out").validation == 1
    assert trainer.rate_writer.last == pytest.approx(0.01 / 2**7)
    cfg = make_config(settings | {"OUTPUT_DIR": tmp_path / "stopped"})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CustomTrainer, "stop_at", 5)
        run_trainer(CustomTrainer, cfg)
    assert run_trainer(CustomTrainer, cfg, resume=True)[0].step_counter.steps == 8
    assert_same_weights(tmp_path / "out/model_final.pth", tmp_path / "stopped/model_final.pth")


def test_detectron2_calls_work_with_architecture_from_weights(make_config, tmp_path):
    class EvalHookTrainer(RelationTrainer):
        def build_hooks(self):
            return [EvalHook(2, lambda: self.test(self.cfg, self.model))]

    run_trainer(
        DetectorTrainer, make_config(FPN | DETECTOR | {"OUTPUT_DIR": tmp_path / "detector"})
    )
    weights = {"MODEL.WEIGHTS": tmp_path / "detector", "INPUT.MIN_SIZE_TEST": 60}
    cfg = make_config(weights | {"MODEL.APPEARANCE": True})
    trainer, results = run_trainer(EvalHookTrainer, cfg)
    print_csv_format(results)
    assert "with_constraint/R@20" in (tmp_path / "out/metrics.json").read_text()
    assert repr(build_model(cfg)) == repr(trainer.model)

    (tmp_path / "out/config.yaml").write_text(cfg.dump())  # as default_setup does
    assert repr(VideoPredictor(tmp_path / "out").model) == repr(trainer.model)
    with pytest.raises(InputError, match="BASE_LR was"):
        run_trainer(
            EvalHookTrainer,
            make_config(weights | {"MODEL.APPEARANCE": True, "SOLVER.BASE_LR": 1}),
            True,
        )


def test_unloadable_hook_state_is_rejected_on_save(make_config, monkeypatch):
    monkeypatch.setattr(StepCountHook, "state_dict", lambda self: {"steps": np.zeros(2)})
    with pytest.raises(InputError, match="numpy"):
        run_trainer(CustomTrainer, make_config())
