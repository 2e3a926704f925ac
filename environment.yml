# The CPU environment. On a machine with an NVIDIA GPU, `make env` swaps in the CUDA builds.
name: td2_d2
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - detectron2=*=cpu*
  - pytorch=*=cpu*
  - py-opencv=*=headless*
  - av
  - beautifulsoup4
  - filelock
  - matplotlib-base
  - msgspec
  - networkx
  - openpyxl
  - pandas
  - pillow
  - safetensors
  - scipy
  - tensorboard
  - timm
  - tqdm
  - transformers
  - werkzeug
  - pip
  - setuptools
  - mypy
  - pytest
  - ruff
