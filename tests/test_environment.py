"""``make env`` with a mock solver."""

import shutil
import subprocess
import sys

import pytest
from doc_samples import ROOT

# Mock micromamba: logs its arguments, then writes torch's conda-meta record and a stub python.
SOLVER_SCRIPT = """
echo "$*" >> solver.log
case "$*" in *pytorch=*=cuda*) build=cuda ;; *) build=cpu ;; esac
if [ -e "no_$build" ]; then echo "nothing provides it" >&2; exit 1; fi
mkdir -p .conda/bin .conda/conda-meta
rm -f .conda/conda-meta/pytorch-*
touch .conda/conda-meta/history ".conda/conda-meta/pytorch-2.10.0-${build}_mkl_py313_0.json"
printf '#!/bin/sh\\ntest ! -e no_pip\\n' > .conda/bin/python
chmod +x .conda/bin/python
"""


class Checkout:
    def __init__(self, directory):
        self.directory = directory
        for name in ("Makefile", "environment.yml", "pyproject.toml", "tools/make_env.py"):
            (directory / name).parent.mkdir(exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
        (directory / "solver.log").touch()
        self.add_program("micromamba", SOLVER_SCRIPT)
        self.add_program("nvidia-smi", "exit 1")

    def add_program(self, name, script):
        path = self.directory / "tools" / name
        path.write_text(f"#!/bin/sh\n{script}")
        path.chmod(0o755)

    def add_gpu(self):
        self.add_program("nvidia-smi", "echo 'GPU 0: a mock'")

    def run_make(self, *arguments):
        command = ["make", "env", f"PYTHON={sys.executable}", *arguments]
        env = {"PATH": f"{self.directory / 'tools'}:/usr/bin:/bin"}
        return subprocess.run(command, cwd=self.directory, env=env, capture_output=True, text=True)

    def read_solver_calls(self):
        """Return the subcommand and the requested builds of each solver call."""
        return [
            (line.split()[0], [build for build in ("cpu", "cuda") if f"=*={build}*" in line])
            for line in (self.directory / "solver.log").read_text().splitlines()
        ]


@pytest.fixture
def checkout(tmp_path):
    if not shutil.which("make", path="/usr/bin:/bin"):
        pytest.skip("needs make")
    return Checkout(tmp_path)


@pytest.mark.parametrize(
    "has_gpu, requested, expected",
    [(False, "auto", "cpu"), (True, "auto", "cuda"), (True, "cpu", "cpu"), (False, "cuda", "cuda")],
)
def test_build_matches_hardware_unless_specified(checkout, has_gpu, requested, expected):
    if has_gpu:
        checkout.add_gpu()
    for arguments in ([f"BUILD={requested}"], [f"BUILD={requested}"], []):
        assert checkout.run_make(*arguments).returncode == 0
    assert checkout.read_solver_calls() == [("create", [expected])]


def test_selected_build_persists_across_updates_until_overridden(checkout):
    checkout.add_gpu()
    for arguments in (["BUILD=cpu"], ["--assume-new=environment.yml"], ["BUILD=cuda"]):
        assert checkout.run_make(*arguments).returncode == 0
    assert checkout.read_solver_calls() == [
        ("create", ["cpu"]),
        ("install", ["cpu"]),
        ("install", ["cuda"]),
    ]


def test_failed_solve_suggests_working_cpu_build(checkout):
    checkout.add_gpu()
    (checkout.directory / "no_cuda").touch()
    process = checkout.run_make()
    assert process.returncode and "nothing provides it" in process.stderr
    assert "make env BUILD=cpu" in process.stderr and "Traceback" not in process.stderr
    assert checkout.run_make("BUILD=cpu").returncode == 0


@pytest.mark.parametrize("failure_marker, hint", [("no_cpu", "conda-forge"), ("no_pip", "PyPI")])
def test_failed_step_is_retried_on_next_run(checkout, failure_marker, hint):
    (checkout.directory / failure_marker).touch()
    process = checkout.run_make()
    assert process.returncode and hint in process.stderr and "Traceback" not in process.stderr
    (checkout.directory / failure_marker).unlink()
    assert checkout.run_make().returncode == 0 and len(checkout.read_solver_calls()) == 2


def test_unknown_build_is_rejected(checkout):
    assert (
        "give cpu, cuda or auto" in checkout.run_make("BUILD=gpu").stderr
        and not checkout.read_solver_calls()
    )
