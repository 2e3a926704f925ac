import pytest

from td2_d2.errors import InputError
from td2_d2.io.tabular.span_times import parse_seconds
from td2_d2.io.tabular.tables import Schema, parse_table, read_text

SCHEMA = Schema({"name": (), "start_time": ("begin",)}, requirements=[[("name", "start_time")]])


def parse_rows(text):
    return list(parse_table(text, SCHEMA))


@pytest.mark.parametrize(
    "text",
    [
        "name,start_time\na b,1.5\nж,20\n",
        "\ufeffName,Start Time\r\na b,1.5\r\nж,20",
        "name,begin\ra b,1.5\rж,20\r",
        "sep=;\nNAME;BEGIN;\na b;1,5;\n;;\nж;2,0E+01;\n",
        'My "labels, May\n\n,name,notes,begin\n,"a b","x, y","1,5"\n\n,ж,,20\n',
        "name,begin\na b,1.5\n\ufeffname,begin\nж,20\n",
        "begin\tname\n 1.5 \t a b\nbegin\tname\n20.0\tж\n",
    ],
)
def test_parse_table_accepts_csv_dialects(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    values = [
        (r.get_text("name"), r.parse_number("start_time"))
        for r in parse_rows(read_text(tmp_path / "a.csv"))
    ]
    assert values == [("a b", 1.5), ("ж", 20)]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("name,begin\na,1.234", 1.234),
        ("name;begin\na;1,234\nb;0,5", 1.234),
        ("name;begin\na;1.234\nb;0.5", 1.234),
        ("name;begin\na;1:02,5", 62.5),
        ("name,begin\na,1:00:02", 3602),
    ],
)
def test_parse_seconds_accepts_numbers_and_clock_times(text, expected):
    assert parse_seconds(parse_rows(text)[0], "start_time") == expected


@pytest.mark.parametrize(
    "text, message",
    [
        ("name;begin\na;1,234", "line 2.*thousands separator or a decimal mark"),
        ("name;begin\na;1.234\nb;0,5", "write 1234 or 1.2340"),
        ('name,begin\na,"1,234"', "thousands"),
        ("name,begin\n\na,1,5", "line 3 has 3 cells"),
        ("name,begin,start time\na,1,2", "could both be"),
        ("name,begin\na,nan", "expected seconds"),
        ("name,begin\na,1e999", "finite number"),
        ("name,begin\na,-1", "expected seconds"),
        ("name,begin\na,1:75", "expected seconds"),
        ("name,begin\na", "is empty"),
        ('name,begin\n"a' + "x" * 200_000, "check its quotes"),
    ],
    ids=lambda text: text[:30],
)
def test_ambiguous_or_invalid_values_are_rejected(text, message):
    with pytest.raises(InputError, match=message):
        parse_seconds(parse_rows(text)[0], "start_time")
