"""Export of a graph's tracks as CSV or MOT text."""

from pathlib import Path

import numpy as np

from ...errors import InputError
from ...structures import VideoSceneGraph
from ...utils.file_io import StrPath, get_content_suffix, open_output
from ..tabular.tables import escape_formula, read_text, write_csv


def check_tracks_suffix(path: StrPath) -> None:
    if get_content_suffix(path) not in (".csv", ".txt"):
        raise InputError(f"{path}: unsupported track format; use the suffix .csv, or .txt for MOT")


def _write_mot(path: Path, graph: VideoSceneGraph) -> None:
    """Write MOT text, and its 1-based class list to ``labels.txt`` in the same directory.

    An existing list is only appended to, because other files may refer to it.
    """
    labels_path = path.with_name("labels.txt")
    if labels_path == path:
        raise InputError(f"{path}: this name is reserved for the class list; use another file name")
    existing_names = read_text(labels_path).strip().splitlines() if labels_path.exists() else []
    used_labels, label = np.unique(graph.object_label, return_inverse=True)
    graph_names = [" ".join(graph.labels[index].split()) for index in used_labels.tolist()]
    names = existing_names + [name for name in graph_names if name not in existing_names]
    class_numbers = np.array([names.index(name) + 1 for name in graph_names], np.int64)[label]
    sizes = graph.boxes[:, 2:] - graph.boxes[:, :2]
    columns = graph.frames[graph.object_frame] + 1, graph.object_id, graph.boxes[:, :2], sizes
    rows = np.column_stack(
        [*columns, graph.object_score, class_numbers, np.ones(len(class_numbers))]
    )
    with open_output(path) as file:
        np.savetxt(file, rows.round(4), "%.12g", ",")
    if names != existing_names:
        with open_output(labels_path) as file:
            file.write("".join(f"{name}\n" for name in names).encode())


def write_tracks(path: StrPath, graph: VideoSceneGraph) -> None:
    """Write one line per box.

    Args:
        path: the output file: MOT text if its suffix is .txt, and otherwise CSV.
        graph: the video whose tracks are written.
    """
    if get_content_suffix(path) == ".txt":
        _write_mot(Path(path), graph)
        return
    names, video = list(map(escape_formula, graph.labels)), escape_formula(graph.video_id)
    columns = graph.frames[graph.object_frame], graph.object_id, graph.object_label
    numbers = np.c_[graph.boxes, graph.object_score].round(4).tolist()
    rows = [
        [video, frame, track, names[label], *values]
        for frame, track, label, values in zip(*(column.tolist() for column in columns), numbers)
    ]
    write_csv(path, [["video", "frame", "id", "label", "x1", "y1", "x2", "y2", "score"], *rows])
