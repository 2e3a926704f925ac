PYTHON ?= python3
# cpu or cuda. auto keeps the build that is there; a new environment gets cuda if there is a GPU.
BUILD := auto
BIN := .conda/bin
READY := .conda/.ready

ifeq ($(filter auto cpu cuda,$(BUILD)),)
$(error BUILD is "$(BUILD)"; give cpu, cuda or auto)
endif

.PHONY: demo test lint env

demo: $(READY)
	$(BIN)/td2 demo

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/lint-imports

env: $(READY)

$(READY): environment.yml pyproject.toml
	rm -f $@
	$(PYTHON) tools/make_env.py .conda --build $(BUILD)
	touch $@

# An environment of another build than the one asked for is out of date.
ifneq ($(BUILD),auto)
ifeq ($(wildcard .conda/conda-meta/pytorch-[0-9]*-$(BUILD)*.json),)
.PHONY: $(READY)
endif
endif
