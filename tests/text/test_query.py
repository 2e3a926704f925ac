"""The search grammar in Python against its JavaScript implementation in the viewer."""

import json
import random
import shutil
import subprocess
import sys
from importlib.resources import files
from itertools import permutations
from types import SimpleNamespace

import pytest

from td2_d2.text.names import to_display_name
from td2_d2.text.query import Query, export_grammar, split_words

# These include filler words, digits, separators, and letters whose case folding is not lowercasing.
CLASSES = [
    "person",
    "Cell_phone",
    "phone",
    "the who",
    "Straße",
    "ΟΔΟΣ",
    "ﬁsh",
    "7",
    "bus #2",
    "杯子",
]
PREDICATES = ["hold", "not_holding", "holding", "is near", "look at", "Look", "touch?", "a"]
OTHER_WORDS = ["hol", "zebra", "constructor", "?", "#", "0", "1", "02", "7", "99"]
SEPARATORS = [" "] * 8 + ["_", " #", "  ", "\t", "? ", "?", "\xa0", "\x1f", "\x85", "\ufeff"]


def run_javascript(expression, inputs):
    """Return the value of ``expression``, with query.js loaded and ``inputs`` defined."""
    if not (node := shutil.which("node")):
        pytest.skip("needs Node.js on the PATH")
    script = (
        f"const data = {json.dumps({'grammar': export_grammar()})};"
        f"const inputs = {json.dumps(inputs)};\n"
        + (files("td2_d2") / "assets/viewer/query.js").read_text("utf-8")
        + f"process.stdout.write(JSON.stringify({expression}));"
    )
    return json.loads(subprocess.check_output([node, "-"], input=script, encoding="utf-8"))


def generate_query(rng, span):
    """Return a query from some of the names of ``span``, with random case, noise and separators."""
    terms = []
    for name, track in zip(span.triplet, (span.subject, None, span.object)):
        if rng.random() < 0.6:
            term = rng.choice([name, name, rng.choice(split_words(name))])
            terms.append(f"{term} {track}" if track is not None and rng.random() < 0.3 else term)
    terms += rng.sample(export_grammar()["fillerWords"], rng.randrange(3))
    if rng.random() < 0.3:
        terms.append(rng.choice(OTHER_WORDS + CLASSES + PREDICATES))
    rng.shuffle(terms)
    change_case = rng.choice([str, str.upper, str.lower, str.title, str.casefold])
    return change_case("".join(term + rng.choice(SEPARATORS) for term in terms))


@pytest.mark.parametrize("seed", range(6))
def test_python_and_javascript_match_the_same_spans(seed):
    rng = random.Random(seed)
    labels = [*rng.sample(CLASSES, 6), "person", "person"]
    predicates = rng.sample(PREDICATES, 5)
    spans = [
        SimpleNamespace(subject=a, object=b, triplet=(labels[a], name, labels[b]))
        for name in predicates
        for a, b in rng.sample(list(permutations(range(len(labels)), 2)), 4)
    ]
    layer = {
        "tracks": [{"id": i, "label": to_display_name(name)} for i, name in enumerate(labels)],
        "rows": [
            {"subject": s.subject, "predicate": to_display_name(s.triplet[1]), "object": s.object}
            for s in spans
        ],
    }
    texts = [generate_query(rng, rng.choice(spans)) for _ in range(500)]
    actual = run_javascript(
        "inputs.texts.map((text) => inputs.layer.rows.map(queryOf(text, inputs.layer)))",
        {"texts": texts, "layer": layer},
    )
    for text, mask in zip(texts, actual, strict=True):
        assert mask == list(map(Query(text, labels + predicates).matches_span, spans)), text
    assert 100 < sum(any(mask) and not all(mask) for mask in actual) < 450


def test_python_and_javascript_normalize_every_character_alike():
    characters = map(chr, range(sys.maxunicode + 1))
    texts = [f"a{c}b" for c in characters if c.isspace() or c.isprintable()]
    actual = run_javascript("inputs.map(splitWords)", texts)
    assert [text for text, words in zip(texts, actual) if tuple(words) != split_words(text)] == []
