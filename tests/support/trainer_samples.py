"""A helper that runs a trainer, and a toy model that is trained end to end."""

from dataclasses import replace

import numpy as np
import torch
from detectron2.modeling import META_ARCH_REGISTRY, build_backbone
from model_samples import C4


def run_trainer(trainer_class, cfg, resume=False):
    trainer = trainer_class(cfg)
    trainer.resume_or_load(resume)
    return trainer, trainer.train()


@META_ARCH_REGISTRY.register()
class BrightnessModel(torch.nn.Module):
    """An end-to-end model with tied weights and a mask. It scores pairs by frame brightness."""

    def __init__(self, cfg):
        super().__init__()
        self.backbone = build_backbone(cfg)
        self.first = self.second = torch.nn.Linear(1, 1)
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.seen_records = []

    def forward(self, records):
        self.seen_records += [] if self.training else records
        brightness = [
            self.first(r["images"].float().mean((1, 2, 3))[:, None] / 255) for r in records
        ]
        if self.training:
            return {"loss": torch.cat(brightness).square().mean()}
        return [
            {"graph": self.build_graph(r["graph"], x.sigmoid()[:, 0])}
            for r, x in zip(records, brightness)
        ]

    def build_graph(self, graph, score):
        first = np.flatnonzero(np.diff(graph.object_frame) == 0)
        return replace(
            graph,
            relation_subject=first,
            relation_object=first + 1,
            relation_predicate=0 * first,
            relation_score=score.double().numpy()[graph.object_frame[first]],
        )


END_TO_END = C4 | {"MODEL.META_ARCHITECTURE": "BrightnessModel", "MODEL.BACKBONE.FREEZE_AT": 5}
