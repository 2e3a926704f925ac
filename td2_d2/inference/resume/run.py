"""Predicting videos into files, with a journal from which an interrupted run can be resumed."""

import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path

from ...errors import InputError, format_names
from ...io.graphs import write_graphs
from ...io.serialization.journal import Journal, get_journal_path, open_journal
from ...io.serialization.packing import build_graph_from_fields
from ...io.video.images import list_frame_files
from ...structures import VideoSceneGraph
from ...structures.blocks import iter_graph_blocks
from ...utils.file_io import remove_partial_outputs
from ...utils.fingerprint import get_file_fingerprint, hash_package_source, hash_values
from ...utils.stages import Stage
from ..job import VideoJob
from ..outputs import OutputPaths, write_outputs
from ..predictor import VideoPredictor
from .result_cache import JournalCache

_MIN_SECONDS_TO_KEEP = 30  # a run that raises an InputError sooner leaves no journal
_MAX_REPORTED_CHANGES, _MAX_VALUE_LENGTH = 3, 80


def get_portable_fingerprints(paths: Iterable[Path]) -> list[tuple | None]:
    """Return each file's name, size and modification time, which survive a move; None if absent."""
    return [
        (path.name, get_file_fingerprint(path).size_and_mtime) if path.is_file() else None
        for path in paths
    ]


def _read_chunks(journal: Journal, name: str) -> Iterator[VideoSceneGraph]:
    return (
        build_graph_from_fields(journal.get_entry(name, number))
        for number in journal.list_entry_numbers(name)
    )


class _JournalWriter(Stage[VideoSceneGraph, VideoSceneGraph]):
    """Stores chunks under ``name``. Chunks with many objects are split, to bound memory use."""

    def __init__(self, journal: Journal, name: str) -> None:
        self._journal, self._name, self._numbers = journal, name, count()

    def update(self, chunk: VideoSceneGraph) -> Iterator[VideoSceneGraph]:
        for block in iter_graph_blocks(chunk):
            self._journal.put_entry(self._name, block, next(self._numbers))
            yield block


def _write_chunks(journal: Journal, name: str, chunks: Iterable[VideoSceneGraph]) -> None:
    deque(_JournalWriter(journal, name).process_all(chunks), maxlen=0)


class PredictionRun:
    """Predicts into the journal, and writes every output from there.

    Attributes:
        finished_ids: the ids of the videos whose graphs are complete, in output order.
        failed_ids: the ids of the videos that raised an InputError.
    """

    def __init__(
        self, predictor: VideoPredictor, journal: Journal, output: Path, all_scores: bool
    ) -> None:
        self._predictor, self._journal, self._output = predictor, journal, output
        self._all_scores = all_scores
        self.finished_ids: list[str] = []
        self.failed_ids: list[str] = []

    def predict_video(self, job: VideoJob) -> None:
        """Predict the video, unless the journal has its graph for the same files and boxes."""
        name = job.objects.video_id
        journal = self._journal.select_video(name)
        files = list_frame_files(job.source.path) if job.source else []
        columns = vars(job.objects).copy()
        features = chain(*sorted(columns.pop("features").items()))
        key = hash_values([get_portable_fingerprints(files), *columns.values(), *features])
        if journal.get_entry("input") != key:
            journal.clear_entries()
            journal.put_entry("input", key)
        if not journal.get_entry("complete"):
            self._compute_graph(job, journal)
        self.finished_ids.append(name)

    def _compute_graph(self, job: VideoJob, journal: Journal) -> None:
        cache = JournalCache(journal, self._predictor.pipeline.adapter.reads_pixels)
        writers = [_JournalWriter(journal, "all scores")] if self._all_scores else []
        chunks = self._predictor.run_job(job, cache=cache, score_stages=writers)
        _write_chunks(journal, "selected", chunks)
        final_chunks = job.finalize_classes(lambda: _read_chunks(journal, "selected"))
        _write_chunks(journal, "shown", final_chunks)
        journal.put_entry("complete", True)
        journal.clear_entries("selected")
        cache.clear_results()

    def write_video_outputs(self, job: VideoJob, outputs: OutputPaths) -> str:
        """Write a finished video's other outputs, unless they are current, and return its summary.

        Args:
            job: a video that has been predicted.
            outputs: the files to write.
        """
        journal, paths = self._journal.select_video(job.objects.video_id), outputs.paths
        stored_key, summary = journal.get_entry("outputs") or (None, "")
        if stored_key == hash_values(get_portable_fingerprints(paths)):
            return summary
        summary = write_outputs(
            lambda: _read_chunks(journal, "shown"),
            job.source,
            outputs,
            job.selection.start,
            job.selection.end,
        )
        journal.put_entry("outputs", (hash_values(get_portable_fingerprints(paths)), summary))
        return summary

    def write_graphs(self) -> None:
        """Write the graphs of all finished videos to the output file."""
        entry_name = "all scores" if self._all_scores else "shown"
        chunks = (
            chunk
            for name in self.finished_ids
            for chunk in _read_chunks(self._journal.select_video(name), entry_name)
        )
        write_graphs(self._output, chunks)


def _describe_changes(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    """Return the first settings that differ, each with its old and its new value."""

    def format_value(text: str | None) -> str:
        text = text or "not set"
        return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}..."

    changes = [
        f"{name} was {format_value(old.get(name))} and is now {format_value(new.get(name))}"
        for name in {**new, **old}
        if old.get(name) != new.get(name)
    ]
    return format_names(changes, _MAX_REPORTED_CHANGES)


@contextmanager
def open_prediction_run(
    predictor: VideoPredictor,
    output: Path,
    other_outputs: Iterable[Path],
    all_scores: bool,
    settings: Mapping[str, object],
    must_resume: bool,
) -> Iterator[PredictionRun]:
    """Yield a run, which resumes an unfinished one that has the same output and settings.

    Args:
        predictor: predicts the videos.
        output: the scene graph file. The journal is stored beside it.
        other_outputs: the other files that the run may write.
        all_scores: write every predicate of every pair to ``output``.
        settings: by name, the values that determine the results, besides the videos and their
            boxes. They are compared by ``repr``.
        must_resume: raise an InputError instead of replacing a run that had other settings.
    """
    settings = {"all_scores": all_scores, **settings, "td2_d2's source hash": hash_package_source()}
    path, current = (
        get_journal_path(output),
        {name: repr(value) for name, value in settings.items()},
    )
    with open_journal(output) as journal:
        stored, start_time = journal.get_entry("settings"), time.monotonic()
        is_resumed = stored == current
        if is_resumed:
            print(f"Going on with the unfinished run in {path}.")
        elif must_resume and stored:
            is_comparable = isinstance(stored, dict)  # another version may store only a hash
            changes = _describe_changes(stored, current) if is_comparable else "td2_d2 has changed"
            raise InputError(
                f"cannot resume {path} with another model, other code or other options: {changes}; "
                "give the same, or leave out --resume to start again"
            )
        else:
            if must_resume:
                print(f"There is no unfinished run in {path}, so this one starts afresh.")
            journal.clear_all_videos()
            journal.put_entry("is new", not output.exists())
            journal.put_entry("settings", current)
        remove_partial_outputs([output, *other_outputs])

        def keep_or_clear_journal(is_input_error: bool) -> None:
            is_short = time.monotonic() - start_time < _MIN_SECONDS_TO_KEEP
            if is_input_error and is_short and not is_resumed:
                journal.clear_all_videos()
            else:
                print(f"The work so far is kept in {path}; add --resume to go on.", file=sys.stderr)

        run = PredictionRun(predictor, journal, output, all_scores)
        try:
            yield run
        except InputError:
            keep_or_clear_journal(is_input_error=True)
            raise
        except BaseException:
            if run.finished_ids and journal.get_entry(
                "is new"
            ):  # a partial result replaces no existing file
                with suppress(OSError):
                    run.write_graphs()
            keep_or_clear_journal(is_input_error=False)
            raise
        if run.failed_ids:
            keep_or_clear_journal(is_input_error=True)
        else:
            journal.clear_all_videos()
