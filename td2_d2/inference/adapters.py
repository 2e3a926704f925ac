"""The stages that run a model, behind one interface for both types of model."""

from dataclasses import replace
from functools import partial
from typing import Protocol

from ..data.features import CHUNK_SIZE
from ..layers.linking import Linker
from ..modeling import VideoRelationNet
from ..modeling.scoring import WindowScorer, build_scoring_stages
from ..structures import FrameBatch, VideoSceneGraph
from ..structures.clip import ClipFeatures
from ..utils.stages import BatchStage, Lookahead, MapStage, Stage
from .job import VideoJob
from .resume.result_cache import EncodeFunction, ResultCache


class ModelAdapter(Protocol):
    """What the pipeline needs from a model.

    Attributes:
        reads_pixels: whether the model needs the frames' images.
        uses_feature_cache: whether the model, called with records, reads them through that cache.
    """

    reads_pixels: bool
    uses_feature_cache: bool

    def check_pairs(self, video: VideoSceneGraph) -> None:
        """Raise an InputError if a frame of the input objects has too many pairs."""

    def build_stages(
        self, job: VideoJob, linker: Linker | None, lookahead: Lookahead, cache: ResultCache
    ) -> list[Stage]:
        """Return the stages from frames with their objects to chunks of all scores.

        Args:
            job: the video, with the task that the model itself performs.
            linker: links the tracks that the model follows; None takes the ids as tracks.
            lookahead: the frames that the stages may wait for.
            cache: wraps the networks.
        """


class RelationNetAdapter:
    """The ``ModelAdapter`` of a ``VideoRelationNet``: batch, encode, link, window and score."""

    uses_feature_cache = True

    def __init__(self, model: VideoRelationNet) -> None:
        self._model, self.reads_pixels = model, model.encoder.reads_pixels

    def check_pairs(self, video: VideoSceneGraph) -> None:
        self._model.check_pairs(video)

    @staticmethod
    def _encode_batch(
        job: VideoJob, encode: EncodeFunction, batch: list[FrameBatch]
    ) -> ClipFeatures:
        frames = FrameBatch.cat(batch)
        if job.proxy_classes is None:
            clips = encode(frames)
        else:
            clips = encode(replace(frames, graph=job.proxy_classes.to_model_classes(frames.graph)))
            clips = replace(clips, output_label=frames.graph.object_label)
        return replace(clips, given_id=clips.track) if job.keeps_ids else clips

    def build_stages(
        self, job: VideoJob, linker: Linker | None, lookahead: Lookahead, cache: ResultCache
    ) -> list[Stage]:
        model = self._model
        batch_size = model.encoder.batch if self.reads_pixels else CHUNK_SIZE
        encode = cache.wrap_encoder(partial(model.encoder.encode, task=job.task))
        score = cache.wrap_scorer(WindowScorer(model, job.objects, job.task, job.proxy_classes))
        return [
            BatchStage(lookahead.limit_batch_size(batch_size)),
            MapStage(partial(self._encode_batch, job, encode)),
            *build_scoring_stages(model.cfg, job.objects, score, linker, lookahead.other),
        ]
