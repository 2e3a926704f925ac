"""``--import``, and errors in the imported code."""

import subprocess
import sys
from pathlib import Path

import pytest
from model_samples import assert_refused, run_train_command, write_data

from td2_d2 import VideoPredictor, load_config, plugins
from td2_d2.cli.main import main

HEAD_TEMPLATE = """
from td2_d2 import RELATION_HEAD_REGISTRY
from td2_d2.modeling.heads.td2 import TD2Head

@RELATION_HEAD_REGISTRY.register()
class {name}(TD2Head):
    def {method}(self, *arguments):
        {line}
"""
CONFIG_PLUGIN = """
from detectron2.config import CfgNode

def add_config(cfg):
    cfg.MINE = CfgNode({"WIDTH": 1, "BETA": 0.5, "SIZES": (1, 2)})
    cfg.MINE.MORE = CfgNode(new_allowed=True)
    cfg.INPUT.MIN_SIZE_TEST = 5
"""


@pytest.fixture(autouse=True)
def isolate_imports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    write_data(Path("data"), train=2)
    yield
    plugins.import_plugins([])


@pytest.mark.parametrize("method", ["__init__", "score_pairs"])
@pytest.mark.parametrize(
    ("line", "error_type"),
    [
        ("{}['TD2Head']", KeyError),
        ("open('absent')", FileNotFoundError),
        ("int('x')", ValueError),
        ("import torch.absent", ModuleNotFoundError),
    ],
)
def test_error_in_user_code_propagates_unchanged(method, line, error_type):
    name = f"Faulty{method}{error_type.__name__}"
    Path("faulty.py").write_text(HEAD_TEMPLATE.format(name=name, method=method, line=line))
    with pytest.raises(error_type) as caught:
        run_train_command(
            "data", "out", {"MODEL.RELATION_HEAD.NAME": name}, "--import", "faulty.py"
        )
    assert caught.type is error_type and caught.traceback[-1].path.name == "faulty.py"


def test_failing_import_prints_traceback():
    Path("mine.py").write_text("import a_package_that_is_not_there")
    for name in ("mine", "mine.py"):
        command = [sys.executable, "-m", "td2_d2", "demo", "--import", name]
        process = subprocess.run(command, capture_output=True, text=True)
        assert process.returncode == 1 and 'mine.py", line 1' in process.stderr


@pytest.mark.parametrize("name", ["absent.py", "absent", "absent.part", "json.absent", "a/b", ""])
def test_missing_plugin_is_rejected(capsys, name):
    assert_refused(capsys, main(["demo", "--import", name]), "--import", "no such")


def test_plugin_imports_siblings_without_shadowing_libraries():
    Path("code").mkdir()
    Path("code/a_sibling.py").write_text("VALUE = 3")
    Path("code/json.py").write_text("import json\nfrom a_sibling import VALUE\nLOAD = json.loads")
    for _ in range(2):
        plugins.import_plugins(["code/json.py"])
        (module,) = plugins.active_modules.values()
        assert module.VALUE == 3 and module.LOAD is sys.modules["json"].loads


def test_plugin_config_keys_accept_any_value_and_are_saved_with_model():
    Path("keys.py").write_text(CONFIG_PLUGIN)
    settings = {"MINE.WIDTH": -1, "MINE.BETA": 2, "MINE.MORE.X": "a", "INPUT.MIN_SIZE_TEST": 800}
    assert run_train_command("data", "out", settings, "--import", "keys.py") == 0
    for imports in (["keys.py"], []):
        plugins.import_plugins(imports)
        cfg = VideoPredictor("out").cfg
        assert (cfg.MINE.WIDTH, cfg.MINE.BETA, cfg.MINE.MORE.X) == (-1, 2, "a")
        assert cfg.INPUT.MIN_SIZE_TEST == 800
    assert "MINE" not in load_config("custom/td2_boxes.yaml")


def test_code_key_depends_only_on_transitive_imports():
    files = {
        "keyed.py": "import importlib, numpy\nimportlib.import_module('keyed_by_name')\n"
        "def import_lazily():\n    from keyed_package.part import VALUE",
        "keyed_by_name.py": "",
        "keyed_package/__init__.py": "",
        "keyed_package/part.py": "from .deep import VALUE",
        "keyed_package/deep.py": "VALUE = 1",
    }
    Path("keyed_package").mkdir()
    for name, text in files.items():
        Path(name).write_text(text)

    def compute_code_key():
        plugins.import_plugins(["keyed.py"])
        return plugins.get_code_key()

    keys = [compute_code_key()]
    plugins.active_modules["keyed.py"].import_lazily()
    Path("keyed_package/unused.py").write_text("")
    assert compute_code_key() == keys[0]
    for name, text in files.items():
        Path(name).write_text(text + "\nEDITED = 1")
        assert (
            plugins.get_code_key() == keys[-1]
        )  # the key of the imported code, not of the edited files
        keys.append(compute_code_key())
    assert len(set(keys)) == len(files) + 1
    plugins.import_plugins([])
    assert plugins.get_code_key() == ""


def test_source_key_depends_on_imports_but_not_on_sibling_modules():
    Path("parts").mkdir()
    Path("parts/__init__.py").write_text("from . import encoder, head")
    Path("parts/encoder.py").write_text("from .helper import SIZE\nclass Mine: ...")
    Path("parts/helper.py").write_text("SIZE = 1")
    Path("parts/head.py").write_text("")
    plugins.import_plugins(["parts"])

    def compute_source_key():  # uses a new class, because the key is cached per class
        return plugins.get_source_key(type("Mine", (), {"__module__": "parts.encoder"}))

    original_key = compute_source_key()
    Path("parts/head.py").write_text("EDITED = 1")
    assert compute_source_key() == original_key
    Path("parts/helper.py").write_text("SIZE = 2")
    assert compute_source_key() != original_key


def test_resume_rejects_edited_code_until_code_record_is_deleted(capsys):
    Path("resumed.py").write_text("A = 1")
    flags = "--import", "resumed.py", "--resume"
    assert run_train_command("data", "out", {}, *flags) == 0
    Path("resumed.py").write_text("A = 2")
    assert_refused(
        capsys, run_train_command("data", "out", {"SOLVER.EPOCHS": 2}, *flags), "(resumed.py)"
    )
    Path("out/code.json").unlink()
    assert run_train_command("data", "out", {"SOLVER.EPOCHS": 2}, *flags) == 0
