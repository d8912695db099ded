# make bench. README.md beside this file describes the variables.

BENCH_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/bench/*.c))
bench_option = $(if $($(1)),--$(2)='$($(1))')

.PHONY: bench bench-report bench-programs

bench:
	@tests/install-packages bench
	@$(MAKE) $(PARALLEL) --silent all bench-programs
	@$(RIG_ENV) $(PYTHON) -m bench $(call bench_option,ONLY,only) $(call bench_option,WHO,who) \
		$(call bench_option,SCALE,scale) $(call bench_option,REPEATS,repeats) \
		$(call bench_option,LOAD_SECONDS,load-seconds)

bench-report:
	$(RIG_ENV) $(PYTHON) -m bench.report $(BUILD)/bench/results.json

bench-programs: $(BENCH_PROGRAMS)

# Built with the tests, so that the compiler's warnings and a broken baseline are noticed.
test-programs: bench-programs

$(BENCH_PROGRAMS): %: %.o
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -o $@ $^ $(ALL_LDLIBS)

-include $(BENCH_PROGRAMS:=.d)
