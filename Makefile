PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test lint types

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(PIP_OPTIONS) --constraint constraints.txt --editable ".[dev,papers]"
	touch $@

demo: install
	$(BIN)/biols run --out runs/demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow setuptools' package-dir, so it reads the installed layout as a tree of links.
types: install
	rm -rf build/types && mkdir -p build/types/biols
	ln -s $(addprefix $(CURDIR)/,$(filter-out %__pycache__,$(wildcard core/*)) acquisition agent environments inference) build/types/biols
	MYPYPATH=build/types $(BIN)/mypy --package biols
