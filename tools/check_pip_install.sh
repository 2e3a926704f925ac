#!/usr/bin/env bash
# Installs td2_d2[predict] with pip alone in a new Python 3.15 environment, first from a wheel and
# then from a git URL (so from HEAD), and tests prediction without Detectron2 after each.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
cd "$work_directory"

"${PYTHON:-python3.15}" -m venv environment
export PATH="$PWD/environment/bin:$PATH" PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1
test_file="$repository/tests/test_without_detectron2.py"

# A copy, because setuptools writes build/ into the source tree and reuses stale files from it.
mkdir source
cp -r "$repository"/{td2_d2,pyproject.toml,README.md,LICENSE} source
pip wheel --no-deps --wheel-dir wheels ./source
unset PYTHONDONTWRITEBYTECODE  # compiling only what is imported is faster than compiling all
pip install --no-compile "$(echo wheels/td2_d2-*.whl)[predict]" pytest
if pip show detectron2 >/dev/null 2>&1; then
  echo "The predict extra must not install Detectron2." >&2
  exit 1
fi
pytest -p no:cacheprovider "$test_file"

pip uninstall --yes td2_d2
pip install "td2_d2[predict] @ git+file://$repository"
td2 --version
pytest -p no:cacheprovider "$test_file" -k starter_predicts
