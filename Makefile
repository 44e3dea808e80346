# Every target does its own set-up, given Rust and Python 3.11 or later. See docs/development.md.

PYTHON ?= python3
BIN := .venv/bin

# PyO3 rebuilds whenever the interpreter that it finds changes.
export PYO3_PYTHON := $(CURDIR)/$(BIN)/python

# Folders are listed too, so that removing a file counts as a change.
SOURCES := Cargo.toml Cargo.lock build.rs pyproject.toml README.md \
	$(shell find src python -name __pycache__ -prune -o -print)

.PHONY: build quick shipped test test-rust test-python test-shipped test-fast lint demo bench soak \
	mutants fuzz lint-cross lint-scripts lint-toolchain test-install test-windows test-vm \
	test-gvisor test-matrix wheels lint-macos-model test-macos-model

# Three builds of the wheel, which replace each other in .venv.
build: .venv/wheel.stamp
quick: .venv/quick.stamp
shipped: .venv/shipped.stamp

# The build that the tests and the soak run on.
WHEEL ?= build

.venv/tools.stamp: pyproject.toml
	$(PYTHON) scripts/make_venv.py .venv dev
	touch $@

# install_wheel FOLDER, COMMAND. A stamp has the time at which its build began, so an edit made
# meanwhile is not missed.
define install_wheel
	rm -f .venv/wheel.stamp .venv/quick.stamp .venv/shipped.stamp $(1)/*.whl
	touch $@.new
	$(2)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-index --force-reinstall \
		$(1)/*.whl
	mv $@.new $@
endef

MATURIN := $(BIN)/maturin build --interpreter $(BIN)/python

.venv/wheel.stamp: .venv/tools.stamp $(SOURCES)
	$(call install_wheel,dist,$(MATURIN) --release --out dist)

.venv/quick.stamp: .venv/tools.stamp $(SOURCES)
	$(call install_wheel,dist/quick,$(MATURIN) --out dist/quick)

.venv/shipped.stamp: .venv/tools.stamp $(SOURCES) scripts/build-executable.sh
	$(call install_wheel,dist,scripts/build-manylinux.sh $(shell uname -m) dist)

# Each Rust release brings new lints, so lint uses one release where rustup has it, and otherwise
# the default. A rust-toolchain.toml would make everyone who installs from git download it.
LINT_RUST := $(shell cat .lint-toolchain)
# With `make -j`, `nice` gives the compiler only the time that the Python tests leave idle.
LINT_CARGO = nice $(if $(shell rustup toolchain list 2>/dev/null | grep '^$(LINT_RUST)-'),cargo +$(LINT_RUST),cargo)
# The other crates are checked with the dependencies that were compiled for this one.
SHARED_BUILDS := --target-dir "$(CURDIR)/target" --config profile.dev.debug=false

lint-toolchain:
	rustup toolchain install $(LINT_RUST) --profile minimal --component clippy,rustfmt

lint: $(WHEEL) $(if $(filter Linux,$(shell uname)),lint-macos-model)
	$(LINT_CARGO) fmt --check
	$(LINT_CARGO) clippy --locked --all-targets --features python -- -D warnings
ifeq ($(shell uname),Linux)
	for crate in benches/floor fuzz; do \
		$(LINT_CARGO) fmt --check --manifest-path $$crate/Cargo.toml && \
		$(LINT_CARGO) clippy --manifest-path $$crate/Cargo.toml --no-default-features \
			$(SHARED_BUILDS) -- -D warnings || exit; \
	done
endif
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest hermes_procid._native

test: lint test-rust test-python

test-rust: .venv/tools.stamp
	nice cargo test --locked

# There are more workers than cores, since many tests only wait.
test-python: $(WHEEL)
	$(BIN)/python -m pytest -n 6 $(ARGS)

test-shipped:
	$(MAKE) --no-print-directory test-python WHEEL=shipped

test-fast: quick
	cargo test --locked --lib --quiet
	$(BIN)/python -m pytest -n 4 -m "not slow and not from_source" --ignore tests/hermes $(ARGS)

demo: $(WHEEL)
	$(BIN)/python scripts/demo.py

bench: shipped
	$(BIN)/python benches/run.py $(ARGS)

soak: $(WHEEL)
	$(BIN)/python soak/run.py $(ARGS)

mutants:
	scripts/mutants.sh $(ARGS)

fuzz:
	scripts/fuzz.sh $(ARGS)

lint-macos-model: .venv/tools.stamp
	cd tests/xnu && $(LINT_CARGO) fmt --check --all
	cd tests/xnu && $(LINT_CARGO) clippy --workspace --features python $(SHARED_BUILDS) -- -D warnings

lint-cross:
	scripts/cross-lint.sh

lint-scripts:
	scripts/lint-scripts.sh

test-install: $(WHEEL)
	$(BIN)/python -m pytest tests/distribution/test_wheels.py tests/distribution/test_install.py -m "" $(ARGS)

test-windows:
	scripts/test-windows.sh $(ARGS)

test-macos-model: .venv/tools.stamp
	scripts/test-macos-model.sh $(ARGS)

test-vm: $(WHEEL)
	scripts/test-vm.sh $(ARGS)

test-gvisor: $(WHEEL)
	scripts/test-gvisor.sh $(ARGS)

test-matrix: $(WHEEL)
	scripts/test-matrix.sh $(ARGS)

wheels: $(WHEEL)
	scripts/build-wheels.sh
	$(MAKE) --no-print-directory test-install WHEELS=dist/release
