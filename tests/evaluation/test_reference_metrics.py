"""Both evaluators against the reference code's metrics, on the small cases in ``reference/``.

The cases are generated at random and hold no dataset's annotations. No two candidates tie.
``expected.json`` comes from running the code below on them: never refresh it from td2_d2.

Frames: ``lib/evaluation_recall.py`` of github.com/yrcong/STTran at 6b559e13ae89, in SGDET mode.
R@K is its own output. It has no mean recall, so mR@K and frame_mR@K were counted from the matches
that it returns for each frame, and averaged over all 26 predicates.

Videos: ``evaluate_relation`` in ``evaluate.py`` of github.com/xdshang/VidVRD-helper at
1b4de175ce6e. All metrics are its own output, including the zero-shot ones.
"""

import json
from pathlib import Path

import pytest

from td2_d2.cli.main import main

CASES = Path(__file__).parent / "reference"
INPUTS = {
    "frames": {"truth": "truth.jsonl.gz", "predictions": "predictions.jsonl.gz"},
    "videos": {"truth": "truth", "predictions": "predictions.json.gz", "train": "train"},
}


def flatten_results(results, prefix=""):
    for key, value in results.items():
        if isinstance(value, dict):
            yield from flatten_results(value, f"{prefix}{key}/")
        else:
            yield prefix + key, value


@pytest.mark.parametrize("level", INPUTS)
def test_metrics_match_reference_implementation(level, tmp_path):
    output = tmp_path / "results.json"
    options = [f"--{option}={CASES / level / name}" for option, name in INPUTS[level].items()]
    assert main(["evaluate", level, *options, f"--output={output}"]) == 0
    results = dict(flatten_results(json.loads(output.read_text())))
    expected = dict(flatten_results(json.loads((CASES / "expected.json").read_text())[level]))
    assert {key: results[key] for key in expected} == pytest.approx(expected, abs=1e-3)
