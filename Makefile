BIN := .venv/bin
export PATH := $(CURDIR)/build/bin:$(PATH):$(HOME)/.cargo/bin:/usr/sbin:/sbin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=CI PYTHONDONTWRITEBYTECODE=1)
PYTEST := $(SUDO) $(BIN)/pytest -p no:cacheprovider
C_FILES = $(filter-out %.mod.c,$(wildcard kernel/*/*.[ch] benchmarks/ns3/* mlcc/shim/verbs/* tests/support/verbs/* scripts/no-cuda/*.h deploy/schedulers/*.c))
FUZZERS := build/fuzz/machine build/fuzz/tcp
FUZZ_SECONDS ?= 300

.PHONY: install install-dev demo check test lint format test-rust test-host test-vm test-slow test-frameworks test-cluster test-rdma bench-rdma fuzz bench bench-scale chaos soak dist deb image
.NOTPARALLEL:

install:
	@scripts/setup

install-dev:
	@scripts/setup test

demo: install
	@mkdir -p results
	$(if $(SUDO),@echo "The demo needs root for network namespaces and an eBPF program.")
	$(SUDO) $(BIN)/mlcc bench sharded-uplink --algorithms cubic,mlcc --warm-up 10s
	$(SUDO) $(BIN)/mlcc bench pair --algorithms cubic,bbr,mlcc --iterations 18 \
		--picture results/demo.png --save results/demo.json
	@$(BIN)/mlcc report results/demo.json -o results/demo.html

check: lint
	$(BIN)/pytest -p no:cacheprovider -n 2 --dist loadfile -m "not frameworks" tests/unit tests/integration

test: check test-rust test-host test-vm

lint: install-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	@mkdir -p build/mypy
	@for name in baselines workloads; do ln -sfn ../../$$name build/mypy/mlcc_$$name; done
	PYTHONPATH=build/mypy $(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/mypy benchmarks --exclude benchmarks/pacing
	$(BIN)/mypy benchmarks/pacing
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	cargo fmt --check
	cargo clippy --locked --release --all-targets -- -D warnings

format: install-dev
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(C_FILES)
	cargo fmt

test-rust: install-dev $(FUZZERS)
	cargo test --locked --release -p mlcc-differential
	for fuzzer in $(FUZZERS); do \
		$$fuzzer -seed=1 -runs=20000 -verbosity=0 -print_final_stats=1 $$fuzzer-corpus || exit; \
	done

test-host: install-dev
	$(PYTEST) -m "not (frameworks or slow)" tests/kernel tests/system

test-vm: install-dev
	$(BIN)/python tests/support/guests.py
	$(BIN)/pytest -s -m vm tests/vm

test-slow: install-dev build/ns3/cluster
	$(PYTEST) -m slow tests/system
	$(MAKE) test-vm GUEST_TESTS=tests/kernel

test-frameworks:
	@scripts/install-framework horovod byteps mxnet deepspeed
	$(PYTEST) -m frameworks

test-cluster: image
	@scripts/fetch-cluster
	$(PYTEST) -m cluster tests/cluster

test-rdma:
	@scripts/setup rdma
	$(PYTEST) -m rdma tests/rdma

bench-rdma:
	@scripts/setup rdma
	$(SUDO) $(BIN)/python benchmarks/rdma.py

bench: build/ns3/cluster
	@scripts/setup rdma
	@scripts/install-framework horovod byteps deepspeed
	$(SUDO) $(BIN)/python benchmarks/suite.py $(BENCH_FLAGS)

bench-scale: install-dev
	$(BIN)/python benchmarks/scale.py
	$(SUDO) $(BIN)/python benchmarks/sharing.py

chaos soak: install
	$(SUDO) $(BIN)/python benchmarks/$@.py

dist: install-dev
	$(BIN)/python -m build

deb: dist
	scripts/build-deb

image: deb
	@scripts/setup image
	$(SUDO) scripts/build-image

fuzz: $(FUZZERS)
	for fuzzer in $^; do $$fuzzer -max_total_time=$(FUZZ_SECONDS) $$fuzzer-corpus || exit; done

build/fuzz/machine: kernel/user/flow.c kernel/user/fuzz_machine.c
build/fuzz/tcp: kernel/user/tcp.c kernel/user/fuzz_tcp.c
$(FUZZERS): $(wildcard kernel/ccp/* kernel/tcp/* kernel/user/*.h) tests/support/fuzz_corpus.py | install-dev
	@mkdir -p $(FUZZERS:=-corpus)
	$(BIN)/python tests/support/fuzz_corpus.py $(FUZZERS:=-corpus)
	clang -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -o $@ $(filter %.c,$^)

NS3 := $(wildcard benchmarks/ns3/*)
build/ns3/cluster: $(NS3) $(wildcard kernel/ccp/* kernel/tcp/* kernel/user/*.h)
	@scripts/setup ns3
	@mkdir -p $(@D)
	cc -O2 -Ikernel -r -o $@.o benchmarks/ns3/front_end.c kernel/ccp/messages.c
	c++ -std=c++17 -O2 -o $@ benchmarks/ns3/cluster.cc $@.o \
		$(addprefix -lns3-,core network internet point-to-point traffic-control)
