"""The interface of Detectron2's ``DefaultTrainer``, built on the deterministic ``TrainingLoop``."""

import logging
import secrets
import weakref
from collections.abc import Callable, Iterable, Sequence, Sized
from pathlib import Path
from typing import Any, ClassVar

import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, HookBase, default_writers, hooks
from detectron2.evaluation import DatasetEvaluator, verify_results
from detectron2.modeling import build_model
from detectron2.utils import comm
from detectron2.utils.events import EventWriter
from torch import nn

from ... import plugins
from ...checkpoint import model_directory
from ...checkpoint.checkpointer import AtomicCheckpointer
from ...checkpoint.initialization import initialize_from_pretrained
from ...checkpoint.pretrained import read_pretrained
from ...config import copy_with_settings
from ...data.loader import seed_global_generators
from ...data.splits import get_datasets
from ...errors import InputError
from ...modeling.building import guard_model_construction
from ...modeling.precision import describe_device
from ...utils.file_io import check_outputs, check_writable, remove_partial_files
from .. import solver
from ..defaults import complete_config
from ..hooks import CheckpointHook, KeepBest, SchedulerHook, WeightAverage
from ..ignored_keys import reject_ineffective_keys
from ..launch import check_processes
from ..output_dir import get_progress_fingerprint, open_output_directory
from ..resuming import RESUME_HINT, check_labels, check_resumable, has_checkpoint
from ..train_loop import TrainingLoop
from ..user_code import check_code_hashes, collect_code_hashes, write_code_hashes

logger = logging.getLogger(__name__)


def _resolve_seed(cfg: CfgNode) -> CfgNode:
    """Replace a negative ``SEED`` with the saved run's seed, or else with a random one."""
    seed = cfg.SEED
    if seed < 0 and (
        has_checkpoint(cfg) or (Path(cfg.OUTPUT_DIR) / model_directory.INFO_FILE).exists()
    ):
        seed = model_directory.read_config(cfg.OUTPUT_DIR).SEED
    if seed < 0:
        seed = comm.all_gather(secrets.randbits(31))[0]
    return copy_with_settings(cfg, {"SEED": seed})


def _log_device(activity: str, model: nn.Module) -> None:
    world_size = comm.get_world_size()
    suffix = f", as the first of {world_size} processes" if world_size > 1 else ""
    logger.info(f"{activity} on {describe_device(model)}{suffix}.")


class BaseTrainer(TrainingLoop):
    """The base of ``RelationTrainer`` and ``DetectorTrainer``. Use them as a ``DefaultTrainer``::

        trainer = RelationTrainer(cfg)
        trainer.resume_or_load(resume=False)
        results = trainer.train()

    ``cfg`` may be frozen, and is never modified. Training saves the model with the best validation
    score to ``OUTPUT_DIR``, as a model directory, and then tests it. Any ``build_*`` method can be
    overridden. The constructor, ``resume_or_load``, ``train`` and ``test`` each lock
    ``OUTPUT_DIR``, and raise an InputError if another run is using it.

    Attributes:
        cfg: a frozen copy, with the vocabulary and the detector's settings filled in.
        model, optimizer, scheduler, data_loader, checkpointer: as in ``DefaultTrainer``. A model
            without trainable parameters has no optimizer and no scheduler.
        steps_per_epoch: None if the loader has no length.
        figures: the metrics of the last validation, by name.
    """

    # Each subclass defines and documents these.
    build_train_loader: ClassVar[Callable[..., Iterable[Any]]]
    build_evaluator: ClassVar[Callable[..., Any]]
    validate: Callable[..., tuple[float | None, Callable[[], None]]]
    _evaluate_dataset: ClassVar[Callable[..., dict[str, Any]]]

    def __init__(self, cfg: CfgNode) -> None:
        self.check_config(cfg)
        with open_output_directory(cfg.OUTPUT_DIR):
            cfg = DefaultTrainer.auto_scale_workers(cfg, comm.get_world_size())
            self.cfg = cfg = _resolve_seed(complete_config(cfg, training=True))
            check_processes(cfg)
            self.datasets = get_datasets(cfg)
            seed_global_generators(cfg.SEED)
            torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
            model = self.build_model(cfg)
            is_trainable = any(weight.requires_grad for weight in model.parameters())
            optimizer = self.build_optimizer(cfg, model) if is_trainable else None
            loader = self._build_loader()
        super().__init__(model, loader, optimizer, cfg.SOLVER.MAX_GRAD_NORM, cfg.SEED)
        length = len(loader) if isinstance(loader, Sized) else None
        self.steps_per_epoch: int | None = getattr(loader, "steps_per_epoch", length)
        self.max_iter = solver.compute_total_steps(cfg, self.steps_per_epoch)
        scheduler_cfg = copy_with_settings(cfg, {"SOLVER.MAX_ITER": self.max_iter})
        self.scheduler = self.build_lr_scheduler(scheduler_cfg, optimizer) if optimizer else None
        state = {"optimizer": solver.OptimizerState(optimizer, model)} if optimizer else {}
        proxy = weakref.proxy(self)
        self.checkpointer = AtomicCheckpointer(model, cfg.OUTPUT_DIR, trainer=proxy, **state)
        self.info = model_directory.ModelInfo(
            data_key=self.datasets.label_hash, imports=plugins.get_plugin_names()
        )
        self._code_hashes = collect_code_hashes(model)
        self.figures: dict[str, float] = {}
        self._is_loaded = self._is_resumed = False
        self._resume_fingerprint: list[Any] = []
        self.register_hooks(self.build_hooks())

    def _build_loader(self) -> Iterable[Any]:
        return self.build_train_loader(self.cfg)

    @classmethod
    def check_config(cls, cfg: CfgNode) -> None:
        """Raise an InputError if this trainer cannot train with ``cfg`` or its data."""
        reject_ineffective_keys(
            cfg, "SOLVER.AMP", "MODEL.", "TEST.", "DATASETS.", "VIS_", "FLOAT32"
        )
        check_writable(cfg.OUTPUT_DIR)
        if not cfg.DATASETS.TRAIN:
            raise InputError("there is no training data; pass --data DIR or set DATASETS.TRAIN")

    @classmethod
    def build_model(cls, cfg: CfgNode) -> nn.Module:
        """Build the model of ``cfg`` without loading its weights."""
        cfg = complete_config(cfg)
        with guard_model_construction():
            return build_model(cfg)

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        """Build AdamW or SGD with Detectron2's parameter groups.

        Args:
            cfg: provides the ``SOLVER`` keys.
            model: its parameters that require gradients are optimized.
        """
        reject_ineffective_keys(cfg, "SOLVER.MOMENTUM", "SOLVER.NESTEROV")
        return solver.build_optimizer(cfg, model)

    @classmethod
    def build_lr_scheduler(cls, cfg: CfgNode, optimizer: torch.optim.Optimizer) -> Any:
        """Build the scheduler. An override may return any that takes one ``step()`` per iteration.

        Args:
            cfg: its ``SOLVER.MAX_ITER`` is the length of the run, even if that was set in epochs.
            optimizer: the result of ``build_optimizer``.
        """
        return solver.build_lr_scheduler(cfg, optimizer)

    def build_hooks(self) -> list[HookBase]:
        """Build the hooks for timing, the schedule, weight averaging, validation and checkpoints.

        Writers run after them. A hook's ``state_dict`` is saved in the checkpoints, and may contain
        tensors and plain values. Losses reach ``storage`` up to 20 steps late, unless a hook calls
        ``flush_metrics``.
        """
        cfg, average = self.cfg, WeightAverage(self.model, self.cfg.SOLVER.AVERAGE)
        return [
            hooks.IterationTimer(),
            SchedulerHook(),
            average,
            KeepBest(cfg.TEST.EVAL_PERIOD or self.steps_per_epoch or self.max_iter, average),
            CheckpointHook(cfg.SOLVER.CHECKPOINT_PERIOD),
        ]

    def build_writers(self) -> list[EventWriter]:
        """Build Detectron2's default writers: the terminal, metrics.json and TensorBoard."""
        return default_writers(self.cfg.OUTPUT_DIR, self.max_iter)

    def resume_or_load(self, resume: bool = True) -> None:
        """Load ``MODEL.WEIGHTS`` and then, with ``resume``, the last checkpoint if there is one.

        Resuming requires the same config, labels and user code as the saved run.
        """
        cfg = self.cfg
        with open_output_directory(cfg.OUTPUT_DIR):
            if resume:
                check_resumable(cfg, self.info.data_key)
                check_code_hashes(cfg.OUTPUT_DIR, self._code_hashes)
                self._resume_fingerprint = get_progress_fingerprint(cfg.OUTPUT_DIR)
            pretrained = read_pretrained(cfg.MODEL.WEIGHTS)
            self.info.unknown_classes = initialize_from_pretrained(self.model, pretrained, cfg)
            if resume and has_checkpoint(cfg):
                if not Path(path := self.checkpointer.get_checkpoint_file()).is_file():
                    raise InputError(
                        f"{path}: the last checkpoint is missing; restore it to resume"
                    )
                extra_state = self.checkpointer.load(path)
                check_labels(
                    cfg, extra_state.get("data_key", self.info.data_key), self.info.data_key
                )
                self.start_iter = self.iter + 1
        self._is_loaded, self._is_resumed = True, resume

    def _prepare_training(self) -> None:
        cfg, directory = self.cfg, Path(self.cfg.OUTPUT_DIR)
        if not self._is_resumed:
            model_directory.check_no_existing_model(directory, RESUME_HINT)
        elif comm.all_gather(get_progress_fingerprint(directory) != self._resume_fingerprint)[0]:
            raise InputError(
                f"{directory}: another run modified it after resume_or_load; call that again, "
                "or choose another OUTPUT_DIR"
            )
        if not has_checkpoint(cfg):
            check_outputs(model_directory.list_model_files(directory), [cfg.MODEL.WEIGHTS])
        if cfg.MODEL.WEIGHTS and not self._is_loaded:
            logger.warning("MODEL.WEIGHTS is not loaded; call resume_or_load before train.")
        comm.synchronize()
        if comm.is_main_process():
            remove_partial_files([directory, *directory.glob("inference/*")])
            model_directory.write_config_files(directory, cfg)
            write_code_hashes(directory, self._code_hashes)
        comm.synchronize()

    def save_model(self, skip: Sequence[str] = ()) -> None:
        """Write the current weights to the model directory, except the files named in ``skip``."""
        if comm.is_main_process():
            state_dicts = model_directory.get_state_dicts(self.model)
            state_dicts = {
                file: weights for file, weights in state_dicts.items() if file not in skip
            }
            model_directory.write_model(self.cfg.OUTPUT_DIR, state_dicts, self.info)

    def train(self) -> dict[str, Any]:
        """Train, load the best weights into ``model``, and return the results of ``test``."""
        cfg, directory, data = self.cfg, Path(self.cfg.OUTPUT_DIR), self.datasets
        with open_output_directory(cfg.OUTPUT_DIR):
            self._prepare_training()
            _log_device("Training", self.model)
            logger.info(f"{len(data.train)} training videos and {len(data.val)} validation videos.")
            if comm.get_world_size() > cfg.SOLVER.IMS_PER_BATCH:
                logger.warning(
                    f"SOLVER.IMS_PER_BATCH is {cfg.SOLVER.IMS_PER_BATCH}, so some of the "
                    f"{comm.get_world_size()} processes are idle."
                )
            if self.start_iter >= self.max_iter:
                logger.info("Training had already finished.")
            elif self.optimizer is not None:
                epochs = self.steps_per_epoch and self.max_iter / self.steps_per_epoch
                length = f", which is {epochs:.3g} epochs" if epochs else ""
                logger.info(f"Training for {self.max_iter} steps{length}.")
                if comm.is_main_process():  # after all checks, so a rejected run writes no files
                    period = 20 * max(1, min(5, self.max_iter // 400))
                    self.register_hooks([hooks.PeriodicWriter(self.build_writers(), period)])
                super().train(self.start_iter, self.max_iter)
            if self.optimizer is None or not any(isinstance(h, KeepBest) for h in self._hooks):
                _, save = self.validate()
                self.info.iteration = self.iter
                save()
            comm.synchronize()
            model_directory.load_state_dicts(
                self.model, model_directory.read_state_dicts(directory), directory
            )
            self.info = model_directory.read_info(directory)
            self._resume_fingerprint = get_progress_fingerprint(directory)
            logger.info(f"{directory} holds the model of step {self.info.iteration}.")
            return self.test(cfg, self.model)

    @classmethod
    def test(cls, cfg: CfgNode, model: nn.Module, evaluators: Any = None) -> dict[str, Any]:
        """Evaluate a model on ``DATASETS.TEST``.

        Args:
            cfg: provides the test sets and ``OUTPUT_DIR``.
            model: a model with its weights loaded.
            evaluators: one per dataset; by default the results of ``build_evaluator``.

        Returns:
            As in Detectron2: the results of a single dataset, or else the results by dataset name.
        """
        reject_ineffective_keys(cfg, "TEST.AUG", "MODEL.")
        if isinstance(evaluators, DatasetEvaluator):
            evaluators = [evaluators]
        evaluators_by_name = (
            dict(zip(cfg.DATASETS.TEST, evaluators, strict=True)) if evaluators else {}
        )
        results: dict[str, Any] = {}
        with open_output_directory(cfg.OUTPUT_DIR):
            cfg = complete_config(cfg)
            check_processes(cfg)
            if get_datasets(cfg).tests:
                _log_device("Testing", model)
            for name in get_datasets(cfg).tests:
                evaluator = evaluators_by_name.get(name) or cls.build_evaluator(cfg, name)
                results[name] = cls._evaluate_dataset(cfg, model, name, evaluator)
            if len(results) == 1:
                (results,) = results.values()
            if cfg.TEST.EXPECTED_RESULTS and comm.is_main_process():
                verify_results(cfg, results)
        return results
