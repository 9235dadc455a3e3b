# Every target does its own set-up. ARGS goes to the program that the target runs:
#   make test ARGS='-k groups'      make bench ARGS='--only latency,rate'

BIN := .venv/bin
JOBS ?= 4
SEEDS ?= 300
PARALLEL := --numprocesses $(JOBS) --dist loadgroup
# The tests build rml several times over. With ccache, only the first build takes minutes.
export PATH := $(CURDIR)/$(BIN):/usr/lib/ccache:$(PATH)
export CCACHE_DIR ?= $(CURDIR)/.cache/ccache

.NOTPARALLEL:
.PHONY: help setup demo test test-slow test-matrix wheel simulate fuzz soak scale lint format bench clean

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

setup: ## Make .venv, with rmld and rml-cli in it
	@scripts/setup

demo: setup ## Three daemons, and checked messages of 0 B to 64 MiB between them
	$(BIN)/python examples/demo.py $(ARGS)

test: ## The tests, against real daemons
	@scripts/setup test
	$(BIN)/python -m pytest $(PARALLEL) $(ARGS)

test-slow: ## The tests that take minutes: packaging, huge messages
	@scripts/setup test
	$(BIN)/python -m pytest -m slow $(PARALLEL) $(ARGS)

test-matrix: ## Other libfabrics, providers and Pythons; ARGS picks parts, which CONTRIBUTING.md lists
	@scripts/setup test
	scripts/test-matrix $(ARGS)

wheel: ## The manylinux wheel, in dist/, and its tests
	@scripts/setup test
	scripts/wheel $(ARGS)

simulate: ## Seeded faults against the protocol; SEEDS=N
	@scripts/setup test
	RML_SEEDS=$(SEEDS) $(BIN)/python -m tests.simulation $(ARGS)

fuzz: ## The fuzzers, property tests and simulations, under ASan and UBSan
	@scripts/setup fuzz
	$(BIN)/python -m tests.fuzz $(ARGS)

soak: ## Ten minutes of checked traffic under random faults; needs root
	@scripts/setup test
	$(BIN)/python -m tests.cluster.soak $(ARGS)

scale: ## 64 real daemons, beside 8
	@scripts/setup test
	$(BIN)/python -m tests.cluster.scale $(ARGS)

lint: ## ruff, mypy, the layers' import rules, generated code, and C warnings
	@scripts/setup dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python scripts/unasync.py --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	scripts/lint-c

format: ## Let ruff lay out the Python, and generate the blocking client
	@scripts/setup lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/python scripts/unasync.py

bench: ## Beside ZeroMQ, NATS, MPI, gloo, gRPC, Ray and others; about 25 minutes
	@scripts/setup bench
	$(BIN)/python -m bench $(ARGS)

clean: ## Remove what was built, .venv included
	rm -rf .venv build dist *.egg-info .cache .hypothesis .*_cache
	find rml -name '*.so' -delete
