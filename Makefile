# Every target does its own set-up, in .venv (or .venv-bench) and build/. It needs Python 3.11+ and a C++17 compiler.
MAKEFLAGS += --no-print-directory
PYTHON ?= python3
BIN := .venv/bin
BUILD_INPUTS := pyproject.toml $(wildcard detcli/native/*/*.cpp detcli/native/*/*.h detcli/native/CMakeLists.txt)
SANITIZE := -O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all

# embed's templates are left out, because their @placeholders@ are not C.
C_FILES := $(wildcard detcli/native/*/*.cpp detcli/native/*/*.h tests/native/*.cpp tests/embed/programs/*.c benchmarks/*/*.c)
PRETTIER := npx --yes prettier@3.10.3 --print-width 120 --log-level warn detcli/drawing/gallery/page/*.js

.PHONY: demo test format lint test-install test-baseline test-sanitize test-arm test-embed test-boards test-windows bench bench-boards bench-slowest studies clean

demo: .venv/product
	$(BIN)/detcli postprocess --config configs/demo.yaml --output out/demo --overwrite

test: .venv/dev
	$(BIN)/python -m compileall -q detcli
	$(BIN)/pytest --numprocesses auto --dist worksteal -q

# These two need clang-format and Node.js.
format: .venv/dev
	$(BIN)/ruff format .
	clang-format -i $(C_FILES)
	$(PRETTIER) --write

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	clang-format --dry-run --Werror $(C_FILES)
	$(PRETTIER) --check
	$(BIN)/mypy

# A wheel, the sdist, a git URL and a machine with no compiler, each in a new environment. WAYS=git runs one.
test-install: .venv/dev
	$(BIN)/python tests/installs.py $(WAYS)

# $(call kernel_tests,NAME,CMAKE OPTIONS) builds build/NAME/kernel_tests.
kernel_tests = cmake -S detcli/native -B build/$(1) -DDETCLI_TESTS=ON $(2) > /dev/null && cmake --build build/$(1) --parallel 2

# The x86-64 path for processors without AVX2.
test-baseline: .venv/dev
	$(call kernel_tests,host)
	DETCLI_INSTRUCTION_SET=baseline build/host/kernel_tests SSE2
	DETCLI_INSTRUCTION_SET=baseline $(BIN)/pytest -q tests/core/test_parity.py

test-sanitize:
	$(call kernel_tests,sanitize,-DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="$(SANITIZE)")
	if grep -qw avx2 /proc/cpuinfo; then build/sanitize/kernel_tests_avx2 AVX2; fi
	DETCLI_INSTRUCTION_SET=baseline build/sanitize/kernel_tests

# Needs Debian's g++-aarch64-linux-gnu and qemu-user.
test-arm:
	$(call kernel_tests,arm,-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
		-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_EXE_LINKER_FLAGS=-static)
	qemu-aarch64 build/arm/kernel_tests NEON

# Every preset and NPU form, and 60 random models (or MODELS=N), as `embed` writes them. ONLY is pytest's -k.
# Needs clang.
test-embed: .venv/dev
	$(BIN)/pytest --numprocesses auto -q -k "$(ONLY)" tests/embed/sweep.py

# Emulated boards, which need the packages in .ci/run; and a real model's dumps, which need ../shared.
test-boards: .venv/dev
	$(BIN)/pytest -qs tests/embed/boards.py tests/models/real_boards.py

# The parity, batch and command tests with Windows' own Python, under Wine, and the native engine as MinGW-w64 builds it.
# Needs Debian's wine and g++-mingw-w64-x86-64-posix, and micromamba.
WINDOWS := $(CURDIR)/build/windows
WINE_ENV := UNDER_WINE=1 WINEPREFIX=$(WINDOWS)/wine WINEDEBUG=-all WINEDLLOVERRIDES=ucrtbase=n,b
WINDOWS_TESTS ?= tests/core tests/ops tests/batch tests/frames tests/files tests/analysis tests/cli tests/readers tests/writers \
	tests/models/test_cut.py tests/importers/test_init.py $(filter-out tests/batch/% tests/embed/%,$(wildcard tests/*/test_*command*.py))
# Under Wine, Python cannot start with a file as a standard stream, so it gets pipes. The test that runs a .tflite model
# is left out, because LiteRT's own library crashes under Wine 8.
test-windows: SHELL := bash -o pipefail
test-windows: $(WINDOWS)/ready
	cmake -S detcli/native -B $(WINDOWS)/native -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_SYSTEM_PROCESSOR=AMD64 \
		-DCMAKE_CXX_COMPILER=x86_64-w64-mingw32-g++-posix -DPython_EXECUTABLE=$$(command -v $(PYTHON)) \
		-DPython_INCLUDE_DIR=$(WINDOWS)/python/include -DPython_LIBRARY=$(WINDOWS)/python/libs/python311.lib \
		-Dnanobind_DIR=$(WINDOWS)/python/Lib/site-packages/nanobind/cmake -DNB_SUFFIX=.pyd > /dev/null
	cmake --build $(WINDOWS)/native --parallel 2
	cp $(WINDOWS)/native/_kernels*.pyd detcli/native/_kernels.pyd
	: | $(WINE_ENV) PYTHONPATH=Z:$(CURDIR) wine $(WINDOWS)/python/python.exe -m pytest -q -p no:cacheprovider \
		-k "not tflite_operators_inputs" $(WINDOWS_TESTS) 2>&1 | cat

# The peers are large, so they get an environment of their own. ROWS="1 growth" runs only those rows.
bench: .venv-bench/peers
	.venv-bench/bin/pip install --quiet .
	.venv-bench/bin/python benchmarks/speed $(ROWS)

# Instructions a frame on AArch64 and the Cortex-M7. Needs what test-boards needs.
bench-boards: .venv/dev
	$(BIN)/python -m benchmarks.instructions $(ROWS)

# The same for the slowest frames that we know, against a typical one. It takes about a quarter of an hour.
bench-slowest: .venv/dev
	$(BIN)/python -m benchmarks.instructions.slowest

# Memory and growth at 100,000 frames, and the tables of docs/doctor.md (these need ../shared).
studies: .venv/dev
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.run_study
	$(BIN)/python -m benchmarks.quantization_study
	$(BIN)/python -m benchmarks.quantized_rule_study
	$(BIN)/python -m benchmarks.gallery
	$(BIN)/python -m benchmarks.doctor_study
	$(BIN)/python -m benchmarks.doctor_planted
	$(BIN)/python -m benchmarks.verdict_study --parts tensors,blind,run
	$(BIN)/python -m benchmarks.init_study

clean:
	rm -rf .venv .venv-bench build out/demo

.venv/product: $(BUILD_INPUTS)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: $(BUILD_INPUTS)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/pip install --quiet --no-deps trackers  # for a recipe's test; it would bring a second OpenCV
	touch $@ .venv/product

# NumPy 2.2 is known to load under Wine 8. Wine 8 lacks the DLL from which hotcoco takes random numbers, so ld makes
# one that forwards to the older name of that function.
$(WINDOWS)/ready: pyproject.toml
	rm -rf $(WINDOWS)
	micromamba create --quiet --yes --prefix $(WINDOWS)/python --platform win-64 --channel conda-forge python=3.11
	$(PYTHON) -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
		e = p['optional-dependencies']; print(*p['dependencies'], *e['import'], *e['eval'], *e['run'], sep='\n')" \
		| grep -v ^detcli > $(WINDOWS)/needs.txt
	$(PYTHON) -m pip install --quiet --platform win_amd64 --python-version 3.11 --only-binary :all: \
		--target $(WINDOWS)/python/Lib/site-packages -r $(WINDOWS)/needs.txt "numpy==2.2.*" colorama hypothesis nanobind pytest
	$(WINE_ENV) winecfg -v win10
	echo "EXPORTS ProcessPrng = advapi32.SystemFunction036" > $(WINDOWS)/random.def
	ld -m i386pep --shared --entry 0 $(WINDOWS)/random.def -o $(WINDOWS)/python/bcryptprimitives.dll
	touch $@

.venv-bench/peers: benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --requirement $<
	touch $@
