# make fuzz [FUZZ_SECONDS=60]. The corpus, and any input that fails, stay in $(BUILD)/fuzz.

FUZZ_SECONDS ?= 60
FUZZED := tests/fuzz/pgoutput.c src/pg/pgoutput.c $(addprefix src/record/,message.c members.c encoding.c) \
	$(addprefix src/base/,error.c memory.c text.c)

.PHONY: fuzz
fuzz:
	@tests/install-packages build fuzz
	@$(MAKE) --no-print-directory $(BUILD)/fuzz/pgoutput
	cd $(BUILD)/fuzz && ./pgoutput -max_total_time=$(FUZZ_SECONDS) -dict=$(CURDIR)/tests/fuzz/pgoutput.dict corpus

$(BUILD)/fuzz/pgoutput: $(FUZZED) $(wildcard src/*/*.h)
	@mkdir -p $(@D)/corpus
	clang $(ALL_CPPFLAGS) -std=gnu11 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
		-o $@ $(FUZZED) $(shell $(PKG_CONFIG) --libs json-c)
