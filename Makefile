# Each target installs what it needs on Debian 12. See README.md.
BUILD ?= build
PYTHON ?= /usr/bin/python3
# The real-GPU tests use the Python that has PyTorch, JAX, CuPy and pytest.
GPU_PYTHON ?= python3
NVCC_FLAGS ?= -O2 -arch=all-major
export GPUSLICE_BUILD_DIR := $(BUILD)

.PHONY: build demo quick test lint test-gpu bench bench-control package format clean
.NOTPARALLEL:

build:
	@scripts/install-deps build
	@cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING
	@cmake --build $(BUILD) $(if $(TARGETS),--target $(TARGETS))

demo: TARGETS = gpuslice_cli tenant
demo: build
	@scripts/demo $(BUILD)

quick: build
	ctest --test-dir $(BUILD) --output-on-failure --no-tests=error -j2 --progress -E Simulation
	$(BUILD)/bin/gpuslice run --simulate 2x80Gi --gpus 2 --memory 8Gi --allocator arena -- \
	  $(BUILD)/testbin/shim_test --gtest_brief=1

test: build
	@scripts/install-deps test
	PYTHON=$(PYTHON) scripts/test $(BUILD) $(PYTEST_FLAGS)

lint: build
	@scripts/install-deps lint
	scripts/lint $(BUILD)

test-gpu: build
	@test -e /dev/nvidiactl || { echo "test-gpu needs an NVIDIA GPU; 'make test' doesn't" >&2; exit 1; }
	$(GPU_PYTHON) -m pytest tests/gpu -s $(PYTEST_FLAGS)

bench: build $(BUILD)/bench/worker $(BUILD)/bench/protos.desc
	$(GPU_PYTHON) bench/gpu.py --build $(BUILD) $(BENCH_FLAGS)

bench-control: build $(BUILD)/bench/protos.desc
	@scripts/install-deps test
	$(PYTHON) bench/control.py --build $(BUILD) $(BENCH_FLAGS)

$(BUILD)/bench/worker: bench/worker.cu bench/busy.h bench/calls.h bench/patterns.h
	@mkdir -p $(@D)
	nvcc $(NVCC_FLAGS) $< -lcuda -o $@

$(BUILD)/bench/protos.desc: protos/agent.proto protos/device_plugin.proto protos/pod_resources.proto
	@mkdir -p $(@D)
	protoc --descriptor_set_out=$@ $^

package:
	@scripts/install-deps build package
	scripts/package $(BUILD)

format:
	@scripts/install-deps lint
	git ls-files -co --exclude-standard '*.c' '*.cc' '*.cu' '*.h' '*.hpp' | xargs clang-format -i
	.deps/lint/bin/ruff format -q

clean:
	rm -rf build build-*
