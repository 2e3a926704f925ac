import subprocess
import sys

import av
import numpy as np

from td2_d2.io.video.sources import open_video
from td2_d2.io.video.writer import open_video_writer

REOPEN_SCRIPT = """
import sys, av.logging
from td2_d2.io.video.sources import open_video
av.logging.set_level(av.logging.ERROR)  # as importing torchvision does
for _ in range(150):
    next(open_video(sys.argv[1]).iter_frames())
"""


def test_closing_video_early_does_not_deadlock(tmp_path):
    rng = np.random.default_rng(0)
    with open_video_writer(tmp_path / "a.mp4", 10) as writer:
        for _ in range(20):
            writer.write(rng.integers(0, 255, (120, 160, 3), np.uint8))
    subprocess.run(
        [sys.executable, "-c", REOPEN_SCRIPT, tmp_path / "a.mp4"], check=True, timeout=60
    )


def test_non_utf8_metadata_is_accepted(tmp_path):
    with av.open(path := tmp_path / "a.avi", "w") as container:
        container.metadata["title"] = "cafe"
        stream = container.add_stream("mpeg4", 10)
        frame = av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8))
        container.mux([*stream.encode(frame), *stream.encode()])
    assert b"cafe" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafe", b"caf\xe9"))
    assert len(open_video(path).read_times()) == 1
