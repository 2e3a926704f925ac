"""The documentation's commands, links, config keys and API reference, and the help texts."""

import argparse
import ast
import re
import runpy
import shlex
from importlib import import_module
from pathlib import Path

import pytest
from detectron2.config import get_cfg
from doc_samples import ROOT, blocks

import td2_d2
from td2_d2.cli.main import COMMANDS, main, parse_command
from td2_d2.config import load_config
from td2_d2.config.loading import PACKAGED_CONFIG_DIR, create_default_config, find_config
from td2_d2.config.nodes import flatten_config

PAGES = [
    *(ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")),
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("projects/*/README.md")),
]
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture
def my_data(demo_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my_data").symlink_to(demo_data)


@pytest.fixture(scope="module")
def api_generator():
    return runpy.run_path(str(ROOT / "tools/generate_api_reference.py"))


def read_prose(page):
    """Return the page without its fenced code blocks."""
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def get_anchors(page):
    """Return the anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(page).lower(), re.MULTILINE)
    slugs = (heading.replace(" ", "-") for heading in headings)
    return {"".join(c for c in slug if c.isalpha() or c in "0123456789-_") for slug in slugs}


def get_links(page):
    """Return the file and the anchor of each relative link."""
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def find_arguments_without_help(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                yield from find_arguments_without_help(subparser)
        elif not action.help:
            yield f"{parser.prog} {'/'.join(action.option_strings) or action.dest}"


def test_training_commands_run(my_data):
    for line in blocks("reference/training.md", "sh")[0].splitlines():
        assert main(shlex.split(line)[1:] + ["SOLVER.EPOCHS", "2"] * (" train " in line)) == 0
    assert len(Path("graphs.jsonl").read_text().splitlines()) == 2


def test_config_reference_lists_every_key_with_its_default(tmp_path):
    (tmp_path / "a.yaml").write_text(blocks("reference/config.md", "yaml")[0])
    assert load_config(tmp_path / "a.yaml").META.ENABLED
    defaults, detectron2_keys = (
        dict(flatten_config(create_default_config())),
        dict(flatten_config(get_cfg())),
    )
    text = (ROOT / "docs/reference/config.md").read_text("utf-8")
    rows = re.findall(r"^\| `(\S+)` \| `?(.*?)`? \|", text, re.MULTILINE)
    listed = {key: value for key, value in rows if key not in detectron2_keys}
    expected = {key for key in defaults if key not in detectron2_keys and "VOCABULARY" not in key}
    assert set(listed) == expected
    for key in expected - {"CACHE.DIR"}:
        assert listed[key].replace('"', "'") in (str(defaults[key]), repr(defaults[key])), key


@for_each_page
def test_links_and_anchors_exist(page):
    for target, anchor in get_links(page):
        assert target.exists(), target
        assert not anchor or anchor in get_anchors(target), f"{target}#{anchor}"


def test_readme_links_to_every_page():
    linked = {target for target, _ in get_links(ROOT / "README.md")}
    assert not set(ROOT.glob("docs/**/*.md")) - linked


@for_each_page
def test_commands_parse(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        program, *argv = shlex.split(line, comments=True) or [""]
        if program.endswith("td2"):
            _, args = parse_command(argv)
            if getattr(args, "config_file", None) and not args.imports:
                assert load_config(args.config_file, args.opts)
            if hasattr(args, "grid"):
                directory = (
                    ROOT / "projects" if args.grid.startswith("projects/") else PACKAGED_CONFIG_DIR
                )
                assert find_config(args.grid).resolve().is_relative_to(directory)


def test_api_reference_is_current(api_generator):
    committed = api_generator["OUTPUT_PATH"].read_text("utf-8")
    assert committed == api_generator["generate_page"](), "run tools/generate_api_reference.py"


def test_examples_import_only_public_names(api_generator):
    examples = [
        block for page in PAGES if page.name != "api.md" for block in blocks(page, "python")
    ]
    for node in ast.parse("".join(examples)).body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("td2_d2"):
            submodule = node.module.removeprefix("td2_d2.")
            public = td2_d2.__all__ + api_generator["DOCUMENTED_IMPORTS"].get(submodule, "").split()
            assert not {alias.name for alias in node.names} - set(public)


@pytest.mark.parametrize("name", COMMANDS)
def test_command_help_has_a_description(name, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    summary = import_module(f"td2_d2.cli.{name}").__doc__.split()[:3]
    assert " ".join(summary) in capsys.readouterr().out


@pytest.mark.parametrize("name", COMMANDS)
def test_every_argument_has_help_text(name):
    parser = argparse.ArgumentParser(prog=f"td2 {name}")
    import_module(f"td2_d2.cli.{name}").add_arguments(parser)
    assert list(find_arguments_without_help(parser)) == []
