PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/base
	$(BIN)/pathforge demo

test: .venv/dev
	$(BIN)/pytest -n 2

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/deptry src

# TISSUE may name a square 20x TIFF from which to make the slides, and SLIDE one to extract.
bench: .venv/base build/peers build/slides
	$(BIN)/python benchmarks/reading.py build/slides/*.svs --peer-python build/peers/bin/python
	for encoder in resnet50 vit_small_patch16_224; do \
		$(BIN)/python benchmarks/versus_lazyslide.py $(or $(SLIDE),build/slides/40x-jpeg-240.svs) \
			--encoder $$encoder --peer-python build/peers/bin/python || exit; \
	done
	$(BIN)/python benchmarks/training.py
	$(BIN)/python benchmarks/startup.py

build/slides: | .venv/base
	$(BIN)/python benchmarks/make_slides.py $@.new $(if $(TISSUE),--tissue $(TISSUE))
	mv $@.new $@

build/peers:
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet fastslide lazyslide opencv-python-headless \
		openslide-bin openslide-python timm || { rm -r $@; exit 1; }

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/base
