"""Model proposals for a clip: spans, and tracks if the clip has none."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from ..io.video.sources import FrameSource
from ..structures import VideoSceneGraph, find_name_indices, list_spans
from ..utils.fingerprint import get_file_fingerprint
from .clip import Span

if TYPE_CHECKING:
    from ..inference import VideoPredictor


def _extract_spans(graph: VideoSceneGraph) -> list[Span]:
    return [
        Span(
            span.subject,
            span.predicate,
            span.object,
            span.begin,
            span.end - 1,
            round(span.score, 2),
        )
        for span in list_spans(graph)
    ]


@dataclass
class Proposer:
    """Generates proposals. Models are loaded lazily.

    Args:
        model: a model directory. If None, the starter model is used for videos without tracks.
        options: additional keyword arguments of ``VideoPredictor``.
    """

    model: str | None
    options: Mapping[str, Any]

    @cached_property
    def fingerprint(self) -> str:
        """A key that changes when the proposals would, or "" to keep existing proposals."""
        if not (self.model or self.options.get("relations")):
            return ""
        files = sorted(Path(self.model).glob("*.safetensors")) if self.model else []
        return repr(
            [
                self.options.get("relations"),
                *(get_file_fingerprint(file).size_and_mtime for file in files),
            ]
        )

    def _build_predictor(self, model: str | None) -> "VideoPredictor":
        from ..inference import VideoPredictor

        return VideoPredictor(model, **self.options)

    @cached_property
    def predictor(self) -> "VideoPredictor":
        return self._build_predictor(self.model)

    @cached_property
    def _detecting_predictor(self) -> "VideoPredictor":
        """The predictor of ``model`` if it has a detector, and otherwise that of the starter."""
        with suppress(InputError):
            _ = self.predictor.detector
            return self.predictor
        return self._build_predictor(None)

    def propose_tracks(self, source: FrameSource) -> tuple[VideoSceneGraph, list[Span]]:
        """Detect and track the objects in ``source``, and return the tracks and their spans."""
        graph = self._detecting_predictor(source)
        if self._detecting_predictor is not self.predictor:
            return graph.without_relations(), self.propose_spans(source, graph)
        return graph.without_relations(), _extract_spans(graph)

    def propose_spans(self, source: FrameSource, tracks: VideoSceneGraph) -> list[Span]:
        """Return predicted spans, or [] if no track's class is in the model's vocabulary.

        Args:
            source: the video's frames.
            tracks: the existing tracks to predict relations between.
        """
        is_known_class = find_name_indices(tracks.labels, self.predictor.vocabulary.objects) >= 0
        if not is_known_class[tracks.object_label].any():
            return []
        return _extract_spans(self.predictor(source, tracks, task="predcls"))
