# make test and make lint. tests/README.md describes the variables.

# The distribution's Python has the modules that install-packages brings; the first on PATH may not.
PYTHON ?= /usr/bin/python3
KAFKA ?= mock
# System tests mostly wait, so more of them run at once than there are cores.
JOBS ?= 6

UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*.c))
PARALLEL = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc)) --no-print-directory
RIG_ENV = OUTBOXD_BUILD=$(abspath $(BUILD)) PYTHONPATH=$(CURDIR)/tests

.PHONY: test test-programs test-unit test-system lint lint-format lint-compile lint-shell lint-python lint-man

test:
	@tests/install-packages test $(if $(filter apache,$(KAFKA)),prometheus)
	@$(MAKE) $(PARALLEL) test-programs
	@$(MAKE) --no-print-directory -j1 $(if $(TESTS),,test-unit) test-system

test-programs: all $(UNIT_TESTS)

test-unit: $(UNIT_TESTS)
	@status=0; for program in $^; do $$program || status=1; done; exit $$status

test-system: all
	$(RIG_ENV) KAFKA=$(KAFKA) $(PYTHON) -m pytest -q -n $(JOBS) $(or $(TESTS),tests/system)

$(UNIT_TESTS): %: %.o $(ARCHIVE)
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -o $@ $^ $(ALL_LDLIBS) $(shell $(PKG_CONFIG) --libs check)

-include $(UNIT_TESTS:=.d)

LINT_FILES = $(shell find .ci src tests packaging -type f -not -path '*/__pycache__/*')
scripts_of = $(shell grep -lIE '^\#! ?/.*\b($(1))\b' $(filter-out %.md,$(LINT_FILES)))
TIDY := $(SOURCES:%=lint-tidy/%)
.PHONY: $(TIDY)

lint:
	@tests/install-packages lint test
	@$(MAKE) $(PARALLEL) --keep-going --output-sync \
		lint-format lint-shell lint-python lint-man lint-compile $(TIDY)

lint-format:
	@clang-format --dry-run --Werror $(filter %.c %.h,$(LINT_FILES))

lint-compile:
	@$(MAKE) --silent BUILD=$(BUILD)/lint CC=gcc WERROR=1 test-programs

$(TIDY): lint-tidy/%: | $(EMBEDDED)
	@clang-tidy --quiet $* -- $(ALL_CPPFLAGS) -std=gnu11 -fno-caret-diagnostics

lint-shell:
	@shellcheck $(sort $(filter %.sh %.bash,$(LINT_FILES)) $(call scripts_of,sh|bash))

lint-python:
	@flake8 $(sort $(filter %.py,$(LINT_FILES)) $(call scripts_of,python3))

lint-man:
	@mandoc -Tlint -Wwarning $(wildcard man/*.[1-8])
