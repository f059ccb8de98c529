# ARGS goes to the command that a target runs: make test ARGS="-k spool", make bench ARGS="--help".
BIN := .venv/bin
PROVIDE := $(BIN)/python -m scripts.provide
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest -n 4
# The last of these is compiled by the install.
INSTALLED_FROM := pyproject.toml constraints.txt hatch_build.py connectors/postgres/tuple_data.py
# The suites that are about sources and targets alone, or always use PostgreSQL.
STORE_BLIND := chaos cli/test_install.py cluster filters mysql postgres postgres_store replica sqlite triggers

.PHONY: help demo test test-slow test-postgres-store lint bench chaos soak constraints bytecode

help:
	@echo "make demo                  install into .venv and run the tour"
	@echo "make test                  install what is missing, servers too, and run the tests"
	@echo "make test-slow             run the long tests that make test leaves out"
	@echo "make test-postgres-store   run the tests that use a hub with its store in PostgreSQL"
	@echo "make test-postgres-newest  run the tests on conda-forge's newest PostgreSQL"
	@echo "make test-postgres-14      run the tests on that major version"
	@echo "make lint                  check style, types and the direction of imports"
	@echo "make bench                 measure speed, memory and latency beside Debezium and Mosquitto"
	@echo "make chaos                 run the product through 1,000 faults, and check all that arrives"
	@echo "make soak                  run it for 30 minutes, and check that memory and file handles stay flat"
	@echo "make constraints           pin the newest version of each dependency"

demo: .venv/has-product
	$(BIN)/cdc demo $(ARGS)

test: bytecode
	@$(PROVIDE) postgresql mariadb mysql pgbouncer mosquitto chromium strace
	$(PYTEST) $(ARGS)

test-slow: .venv/has-dev
	@$(PROVIDE) rabbitmq docker-compose tini strace systemd prometheus
	$(MAKE) test ARGS="-m slow $(ARGS)"

test-postgres-store:
	CDC_TEST_STORE=postgresql $(MAKE) test ARGS="$(addprefix --ignore=tests/,$(STORE_BLIND)) $(ARGS)"

test-postgres-%: bytecode
	@$(PROVIDE) mariadb mysql pgbouncer mosquitto chromium strace
	bin=$$($(PROVIDE) 'postgresql=$*') && "$$bin/postgres" --version && CDC_TEST_POSTGRES_BIN="$$bin" $(PYTEST) $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: bytecode
	@$(PROVIDE) postgresql mariadb mysql mosquitto java
	$(BIN)/python -m bench $(ARGS)

chaos: bytecode
	@$(PROVIDE) postgresql mariadb
	$(BIN)/python -m chaos $(ARGS)

soak:
	$(MAKE) chaos ARGS="--soak 30 $(ARGS)"

# In an environment of its own, so that nothing installed by hand is pinned.
constraints:
	@scripts/create-venv build/constraints
	build/constraints/bin/python -m pip install --quiet --editable '.[dev]'
	build/constraints/bin/python -m pip freeze --exclude-editable > constraints.txt
	rm -rf build/constraints

.venv/pyvenv.cfg:
	@scripts/create-venv .venv

.venv/has-product: .venv/pyvenv.cfg $(INSTALLED_FROM)
	$(PIP_INSTALL) --constraint constraints.txt --editable .
	@touch $@

.venv/has-dev: .venv/pyvenv.cfg $(INSTALLED_FROM)
	$(PIP_INSTALL) --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/has-product

# The tests start many interpreters, which may have been told not to cache their bytecode.
bytecode: .venv/has-dev
	@$(BIN)/python -m compileall -q cdc connectors tests/support
