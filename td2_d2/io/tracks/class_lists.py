"""Names for class numbers: from the command line, from a file, or from COCO."""

import re
from collections.abc import Iterable, Mapping

from ...errors import InputError, prefix_input_errors
from ...utils.file_io import StrPath, get_content_suffix, read_json
from ..tabular.tables import read_text, try_parse_integer

# In YOLO's order, which is 0-based.
COCO_CLASSES = tuple(
    name.replace("_", " ")
    for name in re.findall(
        r"\w+",
        """person bicycle car motorcycle airplane bus train truck boat traffic_light fire_hydrant
        stop_sign parking_meter bench bird cat dog horse sheep cow elephant bear zebra giraffe
        backpack umbrella handbag tie suitcase frisbee skis snowboard sports_ball kite baseball_bat
        baseball_glove skateboard surfboard tennis_racket bottle wine_glass cup fork knife spoon
        bowl banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair couch
        potted_plant bed dining_table toilet tv laptop mouse remote keyboard cell_phone microwave
        oven toaster sink refrigerator book clock vase scissors teddy_bear hair_drier toothbrush""",
    )
)
_NUMBERED_ENTRY = re.compile(r"(-?[0-9]{1,9})[\s=:,]+(.+)")

ClassList = dict[int, str] | list[str]  # names by class number, or an ordered list of names


def extract_numbered_classes(class_map: Mapping[str, str | None]) -> dict[int, str]:
    """Return names for the integer keys of ``class_map``. None becomes the number as a string."""
    numbers = ((try_parse_integer(str(key)), name) for key, name in class_map.items())
    return {number: name or str(number) for number, name in numbers if number is not None}


def parse_class_list(entries: Iterable[str]) -> ClassList:
    """Parse entries that are plain names, or that are all numbered: ``41=cup`` or ``41 cup``."""
    names = list(filter(None, map(str.strip, entries)))
    numbered = [match for name in names if (match := _NUMBERED_ENTRY.fullmatch(name))]
    if len(numbered) < len(names):
        if any("=" in match[0] for match in numbered):
            raise InputError(
                f"{len(numbered)} of {len(names)} classes are numbered; use NUMBER=NAME for all"
            )
        return names
    by_number = {int(match[1]): match[2] for match in numbered}
    if len(by_number) < len(names):
        raise InputError(
            f"class numbers must be unique, got {len(by_number)} for {len(names)} classes"
        )
    return by_number


def read_class_list(path: StrPath) -> ClassList:
    """Read a text file with one entry per line, or a JSON list or object."""
    if get_content_suffix(path) == ".json":
        return read_json(path, ClassList)  # type: ignore[arg-type]
    text = read_text(path)
    with prefix_input_errors(path):
        return parse_class_list(text.splitlines())
