#!/usr/bin/env python3
"""Build the environment of environment.yml, with a conda tool or with Python alone."""

from __future__ import annotations  # it runs before the environment exists, on any Python 3

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

_CUDA_FAILURE_HINTS = """\
- If the solver finds nothing that provides __cuda, no NVIDIA driver is installed, or the CUDA
  version that `nvidia-smi` shows is too old. Update the driver. To build for another machine, set
  its CUDA version: CONDA_OVERRIDE_CUDA=12.9 make env BUILD=cuda
- To continue without the GPU: make env BUILD=cpu
"""
_GENERAL_FAILURE_HINTS = """\
- If a download failed, check that conda-forge can be reached, and run this again.
- If {prefix} is corrupt or has conflicting packages, remove it, and run this again.
- In an existing environment that has Detectron2, `pip install ".[hub]"` is enough."""


def has_nvidia_gpu() -> bool:
    tool = shutil.which("nvidia-smi")
    return bool(tool and b"GPU" in subprocess.run([tool, "-L"], capture_output=True).stdout)


def detect_build(prefix: Path) -> str:
    """Return the environment's current build, so that an update keeps it, or else the host's."""
    for build in ("cpu", "cuda"):
        if any(prefix.glob(f"conda-meta/pytorch-[0-9]*-{build}*.json")):
            return build
    return "cuda" if has_nvidia_gpu() else "cpu"


def read_package_specs(cuda: bool) -> list[str]:
    dependencies = (ROOT / "environment.yml").read_text(encoding="utf-8").split("dependencies:")[1]
    specs = re.findall(r"^  - (\S+)$", dependencies, re.MULTILINE)
    return [spec.replace("=cpu*", "=cuda*") if cuda else spec for spec in specs]


def install_with_rattler(prefix: str, specs: list[str]) -> None:
    """Install packages with py-rattler, in a subprocess that has it on ``PYTHONPATH``.

    Args:
        prefix: the environment's directory.
        specs: conda package specifications.
    """
    import asyncio

    import rattler

    async def solve_and_install() -> None:
        match_specs = [re.sub(r"=([\d.]+)$", r" \1.*", spec).replace("=", " ") for spec in specs]
        virtual_packages = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
        records = await rattler.solve(
            ["conda-forge"], match_specs, virtual_packages=virtual_packages
        )
        await rattler.install(records, prefix)

    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # its errors share no base class; a traceback would obscure them
        sys.exit(f"{type(error).__name__}: {error}")


def install_packages(prefix: Path, specs: list[str]) -> None:
    """Create or update the environment with a conda tool or, if there is none, with py-rattler.

    Args:
        prefix: the environment's directory.
        specs: conda package specifications.
    """
    for tool in filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))):
        action = "install" if (prefix / "conda-meta" / "history").exists() else "create"
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run(
            [tool, action, "--yes", "--prefix", str(prefix), *channel, *specs], check=True
        )
        return
    print("micromamba, mamba and conda are not on PATH, so py-rattler builds the environment.")
    with tempfile.TemporaryDirectory() as temp_dir:
        pip = [sys.executable, "-m", "pip"]
        if subprocess.run([*pip, "--version"], capture_output=True).returncode:
            subprocess.run([sys.executable, "-m", "venv", f"{temp_dir}/venv"], check=True)
            pip[0] = f"{temp_dir}/venv/bin/python"
        subprocess.run([*pip, "install", "--quiet", "--target", temp_dir, "py-rattler"], check=True)
        command = [sys.executable, __file__, str(prefix), "--with-rattler", *specs]
        subprocess.run(command, env={**os.environ, "PYTHONPATH": temp_dir}, check=True)


def make_env(prefix: Path, build: str) -> None:
    """Install the conda packages, and then td2_d2 in editable mode.

    Args:
        prefix: the environment's directory.
        build: the PyTorch build: cpu, cuda or auto.
    """
    build = detect_build(prefix) if build == "auto" else build
    print(f"Installing the {build.upper()} build in {prefix}.", flush=True)
    try:
        install_packages(prefix, read_package_specs(cuda=build == "cuda"))
    except subprocess.CalledProcessError:
        hints = (_CUDA_FAILURE_HINTS if build == "cuda" else "") + _GENERAL_FAILURE_HINTS.format(
            prefix=prefix
        )
        sys.exit(
            f"\nThe {build.upper()} build could not be installed; the cause is above.\n{hints}"
        )
    pip = [str(prefix / "bin" / "python"), "-m", "pip", "install", "--quiet"]
    options = ["--no-build-isolation", "--root-user-action=ignore", "--editable"]
    if subprocess.run([*pip, *options, f"{ROOT}[dev]"]).returncode:
        sys.exit(
            "\npip could not install td2_d2 and its tools; the cause is above. Check that PyPI can "
            "be reached, and run this again."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="the environment's directory")
    parser.add_argument(
        "--build",
        choices=("auto", "cpu", "cuda"),
        default="auto",
        help="the PyTorch build; auto keeps the installed one, or else detects an NVIDIA GPU",
    )
    parser.add_argument("--with-rattler", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.with_rattler:
        install_with_rattler(str(args.prefix), args.with_rattler)
    else:
        make_env(args.prefix.absolute(), args.build)


if __name__ == "__main__":
    main()
