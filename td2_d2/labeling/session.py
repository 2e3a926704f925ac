"""The state of one ``td2 label`` run: open clips, their edits and their undo history."""

import secrets
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..data.datasets.custom_directory import CustomVideo, attach_timestamps
from ..errors import InputError
from ..text.names import to_display_name
from ..utils.file_io import remove_partial_files, write_atomically
from ..utils.fingerprint import get_file_fingerprint
from ..visualize.page import build_page_data, encode_media, get_media_type
from ..visualize.page_data import build_layer
from ..visualize.style import get_playback_fps
from . import span_edits, track_edits
from .clip import Clip
from .proposals import Proposer
from .store import Store

_MAX_UNDO_STEPS = 200
_MAX_OPEN_CLIPS = 8  # least recently used clips are evicted, with their undo history


class Undo(span_edits.Edit):
    pass


class Redo(span_edits.Edit):
    pass


class AddPredicate(span_edits.Edit):
    name: str


AnyEdit = (
    Undo
    | Redo
    | AddPredicate
    | span_edits.SetSpan
    | span_edits.DeleteSpan
    | span_edits.SettleProposals
    | span_edits.MarkEmpty
    | span_edits.SetSplit
    | track_edits.RenameTrack
    | track_edits.DeleteTrack
    | track_edits.MergeTracks
    | track_edits.SplitTrack
    | track_edits.SwapTracks
    | track_edits.DrawBox
)


class StaleRevisionError(InputError):
    """The page's revision of a clip does not match the files."""


@dataclass
class _OpenClip:
    clip: Clip
    media_path: Path
    model_fingerprint: str  # see Notes.model
    tracks_fingerprint: object  # detects external changes to the track file
    revision: str = field(default_factory=secrets.token_hex)
    undo_stack: deque[Clip] = field(default_factory=lambda: deque(maxlen=_MAX_UNDO_STEPS))
    redo_stack: list[Clip] = field(default_factory=list)


class Session:
    """Opens and edits clips. Edits are saved before they return; one thread loads the clips."""

    def __init__(self, store: Store, proposer: Proposer) -> None:
        self.store, self._proposer = store, proposer
        self._worker, self._lock = ThreadPoolExecutor(1), threading.RLock()
        self._futures: dict[int, Future[_OpenClip]] = {}

    def close(self) -> None:
        self._worker.shutdown(wait=False, cancel_futures=True)

    def _fingerprint_tracks(self, video: CustomVideo) -> object:
        path = self.store.find_track_path(video)
        return path and get_file_fingerprint(path)

    def _prepare_media(self, video: CustomVideo) -> Path:
        """Return the path of a cached browser-compatible copy, which preserves the frame times."""
        size, modified_time = get_file_fingerprint(video.path).size_and_mtime
        path = self.store.get_state_path(video, f".{size}-{modified_time}.media")
        if not path.exists():
            remove_partial_files([path.parent])
            with write_atomically(path) as temporary_path:
                encode_media(video.source, temporary_path, get_playback_fps(video.source, None))
        return path

    def _load_clip(self, video: CustomVideo) -> _OpenClip:
        store, proposer, proposals = self.store, self._proposer, None
        media_path, model_fingerprint = self._prepare_media(video), store.read_notes(video).model
        if (graph := store.read_tracks(video)) is None:
            detected, proposals = proposer.propose_tracks(video.source)
            graph = attach_timestamps(detected, video)
            with self._lock:
                store.write_tracks(video, graph)
        elif proposer.fingerprint and proposer.fingerprint != model_fingerprint:
            proposals = proposer.propose_spans(video.source, graph)
        with self._lock:
            clip = store.read_clip(video, graph)
            if proposals is not None:
                clip, model_fingerprint = clip.replace_proposals(proposals), proposer.fingerprint
                store.write_notes(video, clip, model_fingerprint)
            return _OpenClip(clip, media_path, model_fingerprint, self._fingerprint_tracks(video))

    def request_clip(self, index: int) -> "Future[_OpenClip]":
        """Return a future for clip ``index``, which is reloaded if another program changed it."""
        video = self.store.videos[index]
        with self._lock:
            if self.store.read_sheet():
                self._futures = {i: f for i, f in self._futures.items() if not f.done()}
            future = self._futures.pop(index, None)
            if future and future.done() and not future.exception():
                is_current = future.result().tracks_fingerprint == self._fingerprint_tracks(video)
                future = future if is_current else None
            self._futures[index] = future = future or self._worker.submit(self._load_clip, video)
            if len(self._futures) > _MAX_OPEN_CLIPS:
                self._futures.pop(next(iter(self._futures))).cancel()
            return future

    def evict_clip(self, index: int) -> None:
        """Evict clip ``index``, so that the next request reloads it."""
        with self._lock:
            self._futures.pop(index, None)

    def _compute_frame_times(self, index: int) -> tuple[dict[int, float], float]:
        video = self.store.videos[index]
        fps, timeline = get_playback_fps(video.source, None), video.timeline
        edges = timeline.edges if timeline.unit == "s" else timeline.edges / fps
        return dict(enumerate(edges[:-1].tolist())), fps

    def _build_layer(self, index: int, clip: Clip) -> dict[str, Any]:
        return build_layer(
            clip.graph, "Labels", *self._compute_frame_times(index), always_numbered=True
        )

    def _build_state(self, open_clip: _OpenClip) -> dict[str, Any]:
        clip = open_clip.clip
        return {
            "revision": open_clip.revision,
            "spans": clip.spans,
            "predicates": self.store.list_predicates(),
            "isEmpty": clip.is_empty,
            "split": clip.split,
            "tags": [" ".join(map(to_display_name, tag)) for tag in clip.tags],
            "canUndo": bool(open_clip.undo_stack),
            "canRedo": bool(open_clip.redo_stack),
        }

    def get_page_data(self, index: int, open_clip: _OpenClip) -> dict[str, Any]:
        """Return the JSON data of a clip's page.

        Args:
            index: the clip's index in ``store.videos``.
            open_clip: the loaded state of that clip.
        """
        store, (times, fps) = self.store, self._compute_frame_times(index)
        source = store.videos[index].source
        with self._lock:
            videos = [(video.name, bool(store.rows.get(video.path))) for video in store.videos]
            graph = replace(open_clip.clip.graph, video_id=videos[index][0])
            layers = [self._build_layer(index, open_clip.clip)]
            data = build_page_data(graph, times, fps, get_media_type(source, times), layers)
            return data | {
                "url": "media",
                "videos": videos,
                "index": index,
                "state": self._build_state(open_clip),
            }

    def _compute_edited_clip(self, open_clip: _OpenClip, edit: AnyEdit) -> Clip:
        if isinstance(edit, AddPredicate):
            self.store.add_predicate(span_edits.validate_name(edit.name))
            return open_clip.clip
        if isinstance(edit, Undo | Redo):
            clips = open_clip.undo_stack if isinstance(edit, Undo) else open_clip.redo_stack
            return clips[-1] if clips else open_clip.clip
        return edit.apply_to(open_clip.clip)

    def apply_edit(self, index: int, revision: str, edit: AnyEdit) -> dict[str, Any]:
        """Apply and save an edit, and return the new state, with the tracks if they changed.

        Args:
            index: the clip's index in ``store.videos``.
            revision: the page's revision. A mismatch raises StaleRevisionError.
            edit: the edit to apply.
        """
        video = self.store.videos[index]
        with self._lock:
            future = self.request_clip(index)
            if not future.done() or (open_clip := future.result()).revision != revision:
                raise StaleRevisionError(
                    "This clip was modified outside this page. Reload the page and try again."
                )
            previous, clip = open_clip.clip, self._compute_edited_clip(open_clip, edit)
            if clip is previous:
                return self._build_state(open_clip)
            self._save_clip(video, open_clip, clip)
            if isinstance(edit, Undo):
                open_clip.undo_stack.pop()
                open_clip.redo_stack.append(previous)
            else:
                open_clip.undo_stack.append(previous)
                open_clip.redo_stack = open_clip.redo_stack[:-1] if isinstance(edit, Redo) else []
            open_clip.clip, open_clip.revision = clip, secrets.token_hex()
            if clip.graph is previous.graph:
                return self._build_state(open_clip)
            return self._build_state(open_clip) | {"layer": self._build_layer(index, clip)}

    def _save_clip(self, video: CustomVideo, open_clip: _OpenClip, clip: Clip) -> None:
        """Save ``clip``. Restore the tracks if the sheet is unwritable, as when Excel locks it."""
        has_new_tracks = clip.graph is not open_clip.clip.graph
        try:
            if has_new_tracks:
                self.store.write_tracks(video, clip.graph)
            self.store.write_labels(video, clip)
        except OSError:
            if has_new_tracks:
                self.store.write_tracks(video, open_clip.clip.graph)
            raise
        finally:
            open_clip.tracks_fingerprint = self._fingerprint_tracks(video)
        self.store.write_notes(video, clip, open_clip.model_fingerprint)
