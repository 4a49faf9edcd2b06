PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
TORCH := torch==2.13.0
TORCH_CPU := https://download.pytorch.org/whl/cpu

.PHONY: demo test lint wheel bench browser

demo: $(VENV)/local.done
	$(BIN)/abjudge demo

test: $(VENV)/dev.done browser
	$(BIN)/pytest -q -n auto

lint: $(VENV)/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs a built wheel in a clean environment, outside the checkout, and uses it.
wheel: $(VENV)/dev.done
	$(BIN)/pytest -q -m install

bench: $(VENV)/dev.done
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.decisions
	$(BIN)/python -m benchmarks.sweep

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/dev.done: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

# On Linux the usual torch brings gigabytes of CUDA, so ask for the CPU build: where pip already looks, then at its home.
$(VENV)/local.done: pyproject.toml | $(BIN)/pip
	if [ "$$(uname)" = Linux ]; then \
		$(BIN)/pip install -q '$(TORCH)+cpu' 2>/dev/null || $(BIN)/pip install -q '$(TORCH)+cpu' --index-url $(TORCH_CPU); \
	fi
	$(BIN)/pip install -q -e '.[local]'
	touch $@

# The browser tests use Chromium from the PATH: Debian's where we may install it, or else Playwright's own.
browser: $(VENV)/dev.done
	@command -v chromium >/dev/null \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium >/dev/null; } \
		|| $(BIN)/playwright install chromium
