import csv

import pytest

from td2_d2.errors import InputError
from td2_d2.io.tabular.span_table import SpanRow, read_spans, write_spans
from td2_d2.structures import RelationSpan

TRIPLET_HEADER = "subject,predicate,object"


@pytest.mark.parametrize("name", ["cup", "=1+1", "+a", "-a", "@a", "'=a", "'a", 'a,"b";c', "杯子"])
def test_write_spans_escapes_formulas_and_round_trips(tmp_path, name):
    span = RelationSpan(3, 4, name, name, name, 10, 20, 0.75, 1.234, 2.0)
    write_spans(tmp_path / "a.csv", [span], name)
    cells = list(csv.reader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    assert cells[0][:6] == ["subject", "predicate", "object", "start", "end", "score"]
    assert not any(cell.startswith(tuple("=+-@")) for cell in cells[1])
    expected = SpanRow(2, name, name, name, (1.234, 2.0), (10, 19), 0.75, 3, 4, name)
    assert read_spans(tmp_path / "a.csv") == [expected]


def test_spans_without_times_round_trip(tmp_path):
    write_spans(tmp_path / "a.csv", [RelationSpan(0, 1, "a", "on", "b", 0, 1)], "image.png")
    (row,) = read_spans(tmp_path / "a.csv")
    assert (row.seconds, row.frames) == (None, (0, 0))


@pytest.mark.parametrize(
    "headings, cells, seconds, frames",
    [
        ("Start (s),Stop (s)", "0.200,1.500", (0.2, 1.5), None),
        ("Begin [sec],End time in seconds", "2,3", (2, 3), None),
        ("start (ms),end_ms", "200,1500", (0.2, 1.5), None),
        ("Start (min),End (min)", "0.5,2", (30, 120), None),
        ("start (m:s),end (mm:ss)", "0,1:30", (0, 90), None),
        ("Start (frames),Stop [frame]", "2,14", None, (2, 14)),
        ("Start (s),End (s),Start (frames),End (frames)", "1,2,10,19", (1, 2), (10, 19)),
        ("start (h:mm:ss),end (h:mm:ss)", "00:03:00,00:07:00", (180, 420), None),
        ("start,end", "00:03:00,00:07:12", (180, 432), None),
        ("start,end", "0:03:00.0,0:07:00", (180, 420), None),
        ("start,end,start_frame,end_frame", "0:01:00,0:02:00,60,119", (60, 120), (60, 119)),
    ],
)
def test_read_spans_uses_heading_units(tmp_path, headings, cells, seconds, frames):
    (tmp_path / "a.csv").write_text(f"{TRIPLET_HEADER},{headings}\na,on,b,{cells}")
    (row,) = read_spans(tmp_path / "a.csv")
    assert (row.seconds, row.frames) == (seconds and pytest.approx(seconds), frames)


@pytest.mark.parametrize(
    "text, message",
    [
        ("subject,object,start,end\n", "line 1: .* is missing predicate;"),
        ("My labels\nsubject,predicate,object,start,finish\n", "line 2: .*finish. is missing end;"),
        (f"{TRIPLET_HEADER},start (ticks),end (ticks)\n", "is missing start, end;"),
        ("a,on,b,1,2", "no header line found; add a header with subject, predicate"),
        (f"{TRIPLET_HEADER},start (ms),end\na,on,b,1,2", "end has no unit"),
        (f"{TRIPLET_HEADER},start (ms),end (ms)\na,on,b,0:01,0:02", "the unit is ms"),
        (f"{TRIPLET_HEADER},start (m:ss),end (m:ss)\na,on,b,0,1.30", "expected the format m:ss"),
        (
            f"{TRIPLET_HEADER},start,end\na,on,b,00:03:00,00:07:00",
            r"180 s, or 3 s.*start \(h:mm:ss\)",
        ),
        (
            f"{TRIPLET_HEADER},start,end\na,on,b,0:00:00,00:07.5\na,on,b,0,1:30:00",
            "line 3.*or 90 s",
        ),
        (f"{TRIPLET_HEADER},start,end\na,on,b,1.200,1.500".replace(",", "\t"), "thousands"),
        ("subject,predicate,object,start,end\na,on,b,2,1", "line 2: end is '1'"),
        ("subject,predicate,object,start,end\na,,b,1,2", "predicate is empty"),
        ("subject,predicate,object,start_frame,end_frame\na,on,b,5,4", "start_frame <= end_frame"),
    ],
)
def test_read_spans_rejects_invalid_input(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=f"a.csv: .*{message}"):
        read_spans(tmp_path / "a.csv")
