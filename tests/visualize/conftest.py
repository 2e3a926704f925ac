import numpy as np
import pytest

from td2_d2.io.video.sources import open_video
from td2_d2.io.video.writer import open_video_writer


@pytest.fixture(scope="session")
def black_clip(tmp_path_factory):
    """Return a three-second video with the size and frame rate of ``make_random_graph``."""
    path = tmp_path_factory.mktemp("clip") / "clip.mp4"
    with open_video_writer(path, 10) as writer:
        for _ in range(30):
            writer.write(np.zeros((240, 320, 3), np.uint8))
    return open_video(path)
