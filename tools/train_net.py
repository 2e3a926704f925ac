#!/usr/bin/env python
"""Train or test a model as ``td2 train`` does, with its arguments. Copy this file and edit it."""

import argparse
import sys
from typing import Any

from td2_d2 import DetectorTrainer, RelationTrainer
from td2_d2.cli.train import launch_script, setup
from td2_d2.modeling.meta_arch import is_detector


class Trainer(RelationTrainer):
    """Override any method that ``DefaultTrainer`` has, such as ``build_hooks``."""


def main(args: argparse.Namespace) -> Any:
    cfg = setup(args)
    trainer_class = DetectorTrainer if is_detector(cfg) else Trainer
    if args.eval_only:
        model = trainer_class.build_trained_model(cfg)
        return trainer_class.test(cfg, model)
    trainer = trainer_class(cfg)
    trainer.resume_or_load(resume=args.resume)
    return trainer.train()


if __name__ == "__main__":
    sys.exit(launch_script(main))
