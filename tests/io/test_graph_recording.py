import gzip
import resource

import numpy as np
import pytest
from samples import make_random_graph

from td2_d2.io.graphs import read_graphs, write_graphs
from td2_d2.io.streaming.recording import GraphRecording

NAMES = "g.json", "day.2.JSONL.gz"


def read_content(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def split_into_frames(graph):
    rows = np.arange(len(graph.frames))
    return [graph.select_frames(rows == row) for row in rows]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("seed", range(3))
def test_recording_is_valid_after_every_chunk(tmp_path, name, seed):
    chunks = split_into_frames(make_random_graph(seed, frames=12, presence=0.3 * seed))
    recording = GraphRecording(path := tmp_path / "new" / name)
    for count, chunk in enumerate(chunks, 1):
        recording.write(chunk)
        write_graphs(tmp_path / "expected.json", chunks[:count])
        assert read_content(path) == read_content(tmp_path / "expected.json")
    recording.close()


@pytest.mark.parametrize("name", NAMES)
def test_full_disk_preserves_written_chunks(tmp_path, name):
    recording, chunks = (
        GraphRecording(path := tmp_path / name),
        split_into_frames(make_random_graph(0)),
    )
    recording.write(chunks[0])
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            recording.write(chunks[1])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    recording.close()
    assert path.read_bytes() == before


@pytest.mark.parametrize(("name", "template"), [*zip(NAMES, ["g.{}.json", "day.2.{}.JSONL.gz"])])
def test_existing_and_oversized_files_are_rotated(tmp_path, monkeypatch, name, template):
    monkeypatch.setattr("td2_d2.io.streaming.recording.FILE_BYTES", 3000)
    (tmp_path / name).write_text("yesterday")
    (tmp_path / template.format(9)).write_text("the day before")
    graph, recording = make_random_graph(0, frames=40), GraphRecording(tmp_path / name)
    for chunk in split_into_frames(graph):
        recording.write(chunk)
    recording.close()
    count = len(list(tmp_path.iterdir()))
    oldest, earlier, *rotated = (tmp_path / template.format(9 + n) for n in range(count - 1))
    assert (oldest.read_text(), earlier.read_text()) == ("the day before", "yesterday")
    frames = [read_graphs(path)[0].frames for path in (*rotated, tmp_path / name)]
    assert len(rotated) > 2 and np.concatenate(frames).tolist() == graph.frames.tolist()
