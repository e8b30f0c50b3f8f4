PYTHON ?= python3
BIN := .venv/bin
MMASIM := "$(CURDIR)/$(BIN)/mmasim"
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: demo test lint wheel-test bench graphs fit chromium

# `check` exits with 1 when a budget fails; the demo shows the paper's verdict on both timings either way.
demo: .venv/with-torch
	mkdir -p demo
	cd demo && $(MMASIM) export mmanet
	cd demo && $(MMASIM) estimate mmanet.onnx
	cd demo && $(MMASIM) choose-conv --size 80x60
	cd demo && { $(MMASIM) check mmanet.onnx --timing simulator || [ $$? -eq 1 ]; }
	cd demo && { $(MMASIM) check mmanet.onnx --timing board || [ $$? -eq 1 ]; }
	cd demo && $(MMASIM) plot depth -o depth.png
	cd demo && $(MMASIM) report mmanet.onnx -o report.html

test: .venv/with-dev chromium
	$(BIN)/pytest -q -n auto

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-test: .venv/with-dev
	bash .ci/try-wheel "$(CURDIR)/$(BIN)/python"

bench: .venv/with-dev .venv/with-bench
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.page

# Rewrites the shipped graphs from the designs' PyTorch code and the measured networks' ONNX files.
graphs: .venv/with-dev
	$(BIN)/python -m mma_sim.designs.regenerate
	$(BIN)/python -m mma_sim.calibration.regenerate measured_networks

# Refits the shipped constants and error bands to the published times.
fit: .venv/with-dev
	$(BIN)/python -m mma_sim.calibration.refit

chromium:
	@command -v chromium >/dev/null || { $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq chromium; }

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@
