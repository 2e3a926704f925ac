"""Edits to a clip's spans. The class and field names are the page's wire protocol."""

from dataclasses import replace
from typing import Literal

import msgspec
from msgspec.structs import replace as replace_struct

from ..errors import InputError
from .clip import Clip, Span

_MAX_NAME_LENGTH = 80


class Edit(msgspec.Struct, tag_field="edit", tag=True):
    def apply_to(self, clip: Clip) -> Clip:
        """Return the edited copy of ``clip``."""
        raise NotImplementedError


def validate_name(name: str) -> str:
    """Return ``name`` with normalized whitespace, or raise InputError if it is invalid."""
    name = " ".join(name.split())
    if not (0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable() and name.strip("_ ")):
        raise InputError(f"Enter a name of 1 to {_MAX_NAME_LENGTH} printable characters.")
    return name


def _remove_span(clip: Clip, span: Span) -> list[Span]:
    if span not in clip.spans:
        raise InputError(f"The {span.predicate!r} span has changed. Select it again.")
    return [other for other in clip.spans if other != span]


class SetSpan(Edit):
    """Add a label, replacing ``old`` if it is set. Replacing a proposal accepts it."""

    span: Span
    old: Span | None = None

    def apply_to(self, clip: Clip) -> Clip:
        span = replace_struct(self.span, predicate=validate_name(self.span.predicate), score=-1.0)
        clip.check_tracks(span.subject, span.object)
        if not 0 <= span.first <= span.last < clip.timeline.frame_count:
            raise InputError(
                f"Frames {span.first} to {span.last} must be in order and within the video's "
                f"{clip.timeline.frame_count} frames."
            )
        if not (segments := clip.split_by_coverage(span)):
            raise InputError(
                f"Objects {span.subject} and {span.object} never both have a box in frames "
                f"{span.first} to {span.last}. Draw a longer span."
            )
        remaining = _remove_span(clip, self.old) if self.old else clip.spans
        return clip.replace_spans([*remaining, *segments])


class DeleteSpan(Edit):
    """Delete a label, or reject a proposal."""

    span: Span

    def apply_to(self, clip: Clip) -> Clip:
        rejected = (*clip.rejected, self.span)
        return replace(clip, rejected=rejected).replace_spans(_remove_span(clip, self.span))


class SettleProposals(Edit):
    """Accept or reject the proposals in ``spans``."""

    spans: list[Span]
    accept: bool

    def apply_to(self, clip: Clip) -> Clip:
        selected = {span for span in self.spans if span.is_proposed} & set(clip.spans)
        remaining = [span for span in clip.spans if span not in selected]
        if self.accept:
            return clip.replace_spans(
                [*remaining, *(replace_struct(span, score=-1.0) for span in selected)]
            )
        return replace(clip, rejected=(*clip.rejected, *sorted(selected))).replace_spans(remaining)


class MarkEmpty(Edit):
    """Set or clear the mark that the clip has no relations."""

    is_empty: bool

    def apply_to(self, clip: Clip) -> Clip:
        if self.is_empty and (clip.labels or clip.tags):
            raise InputError("This clip has labels. Delete them first.")
        return replace(clip, is_empty=self.is_empty, spans=() if self.is_empty else clip.spans)


class SetSplit(Edit):
    split: Literal["train", "val", "test"]

    def apply_to(self, clip: Clip) -> Clip:
        return replace(clip, split=self.split)
