import numpy as np
from PIL import Image
from video_samples import write_video

from td2_d2.io.video.discovery import list_videos


def test_list_videos_detects_by_suffix_or_content(tmp_path):
    times = np.arange(10) / 25
    codecs = {"3gp": "mpeg4", "MTS": "libx264", "flv": "libx264", "gif": "gif", "WebM": "libvpx"}
    for suffix, codec in codecs.items():
        data = write_video(tmp_path / f"a.{suffix}", times, codec).read_bytes()
        (tmp_path / f"no suffix {suffix}").write_bytes(data)
        (tmp_path / f"{suffix}.001").write_bytes(data)
    (tmp_path / "broken.MP4").write_text("<html>")
    (tmp_path / "dangling.mov").symlink_to("absent")
    videos = sorted(tmp_path.iterdir())

    for name in ("a.png", "a.THM", "photo"):
        Image.new("RGB", (8, 8)).save(tmp_path / name, "PNG" if name == "a.png" else "JPEG")
    (tmp_path / "a.srt").write_text("1\n00:00:00,000 --> 00:00:01,000\nhello\n")
    (tmp_path / "a.csv").write_text("frame,x1,y1,x2,y2\n")
    (tmp_path / "empty").touch()
    (tmp_path / "a.heic").write_bytes((tmp_path / "a.3gp").read_bytes().replace(b"3gp4", b"heic"))
    (tmp_path / "directory.mp4").mkdir()
    others = sorted(set(tmp_path.iterdir()) - set(videos))
    (tmp_path / "._a.mp4").write_text("resource fork")
    assert list_videos(tmp_path) == (videos, others)


def test_list_videos_finds_none_in_frame_directory(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "0.jpg")
    assert list_videos(tmp_path) == ([], [tmp_path / "0.jpg"])
    Image.new("RGB", (8, 8)).save(tmp_path / "preview.gif")
    assert not list_videos(tmp_path)[0]
