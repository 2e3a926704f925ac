"""Finding the videos in a directory."""

from pathlib import Path

from ...errors import InputError
from ...utils.file_io import StrPath
from .container import open_stream
from .images import is_image_file

# A file with such a suffix is listed as a video, so that a failure to decode it is reported.
VIDEO_SUFFIXES = (
    ".3g2", ".3gp", ".3gpp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".gif", ".ivf",
    ".m2t", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpe", ".mpeg", ".mpg", ".mts", ".mxf",
    ".ogm", ".ogv", ".qt", ".tod", ".ts", ".vob", ".webm", ".wmv", ".y4m",
)  # fmt: skip
_IMAGE_BRANDS = ("avif", "heic", "heix", "mif1", "crx ")  # still images in ISO BMFF files


def list_videos(directory: StrPath) -> tuple[list[Path], list[Path]]:
    """Return the videos in ``directory`` and its other non-hidden entries, both sorted."""
    videos: list[Path] = []
    others: list[Path] = []
    for path in sorted(Path(directory).iterdir()):
        if not path.name.startswith("."):
            (videos if _is_video(path) else others).append(path)
    if any(map(is_image_file, others)) and all(v.suffix.lower() == ".gif" for v in videos):
        return [], sorted(videos + others)  # a frame directory, possibly with a GIF preview
    return videos, others


def _is_video(path: Path) -> bool:
    if is_image_file(path) or (path.exists() and not path.is_file()):
        return False
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return True
    try:
        with open_stream(path) as video:
            brand = video.container.metadata.get("major_brand")
            return video.stream.codec_context.width > 0 and brand not in _IMAGE_BRANDS
    except InputError:
        return False
