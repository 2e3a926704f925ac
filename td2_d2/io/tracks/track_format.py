"""User options for reading a track file. Unset options are inferred from the file."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ...errors import InputError

BOX_FORMATS = {"xyxy": "corners", "xywh": "top left corner and size", "cxcywh": "center and size"}
BOX_UNITS = ("pixels", "fractions", "percent")
COLUMNS = ("video", "frame", "id", "label", "score", "x1", "y1", "x2", "y2", "cx", "cy", "w", "h")


@dataclass(frozen=True)
class TrackFormat:
    """Options for reading a track file. Equal options have an equal ``repr``.

    Attributes:
        columns: for any of ``COLUMNS``, its heading, its 1-based number, or "" if it is absent.
        box_format: one of ``BOX_FORMATS``.
        box_units: one of ``BOX_UNITS``.
        first_frame: the file's number for the video's first frame.
        class_names: names by class number. They take precedence over any list.
        class_list: names in the order of their numbers. It replaces ``labels.txt``.
        first_class: the number of the first name in ``class_list`` or in ``labels.txt``.
        video_id: the video in the file to use, regardless of the input's name.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    box_format: str | None = None
    box_units: str | None = None
    first_frame: int | None = None
    class_names: Mapping[int, str] = field(default_factory=dict)
    class_list: tuple[str, ...] = ()
    first_class: int | None = None
    video_id: str | None = None

    def __post_init__(self) -> None:
        for name in ("columns", "class_names"):
            object.__setattr__(self, name, dict(sorted(getattr(self, name).items())))
        choices = [
            ("--box-format", self.box_format, BOX_FORMATS),
            ("--box-units", self.box_units, BOX_UNITS),
            *(("--columns", name, COLUMNS) for name in self.columns),
        ]
        for option, value, allowed in choices:
            if value is not None and value not in allowed:
                raise InputError(f"{option} has {value!r}; expected one of {', '.join(allowed)}")
        if any(value.isdecimal() and int(value) == 0 for value in self.columns.values()):
            raise InputError("--columns has column number 0; column numbers start at 1")
        if not 0 <= (self.first_frame or 0) < 2**31:
            raise InputError(
                f"--first-frame must be 0 or more and below 2**31, got {self.first_frame}"
            )
        if not all(name.strip() for name in (*self.class_names.values(), *self.class_list)):
            raise InputError("the class list has an empty name; enter a name, or remove the entry")

    def for_graphs(self) -> "TrackFormat":
        """Return only the options that apply to a scene graph file."""
        return TrackFormat(class_names=self.class_names, video_id=self.video_id)
