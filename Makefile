# Builds build/outboxd and build/outboxctl. Tests, the demo, benchmarks and packages have their
# targets in the .mk files beside them.

VERSION := 0.1.0
BUILD ?= build
PKG_CONFIG ?= pkg-config
LIBRARIES := libpq rdkafka libconfig libsystemd json-c libmicrohttpd

CFLAGS ?= -O2 -g -D_FORTIFY_SOURCE=2
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wstrict-prototypes \
	-Wmissing-prototypes -Wundef -Wvla -Wwrite-strings -Wcast-qual -Wnull-dereference
HARDENING := -fPIE -fstack-protector-strong -fstack-clash-protection

# SANITIZE=address,undefined or SANITIZE=thread; give such a build its own BUILD folder.
SANITIZERS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)

# Expanded late: `make demo` and `make test` install the libraries before they build.
ALL_CPPFLAGS = -D_GNU_SOURCE -DOUTBOXD_VERSION='"$(VERSION)"' -Isrc -I$(BUILD)/generated \
	$(shell $(PKG_CONFIG) --cflags $(LIBRARIES)) $(CPPFLAGS)
ALL_CFLAGS = -std=gnu11 -pthread $(WARNINGS) $(if $(WERROR),-Werror) $(HARDENING) $(SANITIZERS) $(CFLAGS)
ALL_LDFLAGS = -pie -Wl,-z,relro,-z,now -Wl,--as-needed $(LDFLAGS)
ALL_LDLIBS = $(shell $(PKG_CONFIG) --libs $(LIBRARIES)) $(LDLIBS)

SOURCES := $(wildcard src/*/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
MAINS := $(BUILD)/src/service/main.o $(BUILD)/src/ctl/main.o
ARCHIVE := $(BUILD)/liboutboxd.a
EMBEDDED := $(patsubst %,$(BUILD)/generated/%.inc,$(wildcard sql/*.sql))

.PHONY: all clean
.DELETE_ON_ERROR:

all: $(BUILD)/outboxd $(BUILD)/outboxctl

$(BUILD)/outboxd: $(BUILD)/src/service/main.o $(ARCHIVE)
$(BUILD)/outboxctl: $(BUILD)/src/ctl/main.o $(ARCHIVE)
$(BUILD)/outboxd $(BUILD)/outboxctl:
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -o $@ $^ $(ALL_LDLIBS)

$(ARCHIVE): $(filter-out $(MAINS),$(OBJECTS))
	$(RM) $@
	$(AR) rcs $@ $^

$(BUILD)/%.o: %.c | $(EMBEDDED)
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

# outboxctl carries the SQL files inside it, as the initialisers of NUL-terminated arrays.
$(EMBEDDED): $(BUILD)/generated/%.inc: %
	@mkdir -p $(@D)
	{ od -An -v -tx1 $< | sed "s/ \(..\)/'\\\\x\1',/g"; echo 0; } > $@

clean:
	$(RM) -r $(BUILD)

-include $(OBJECTS:.o=.d)
include $(wildcard packaging/*.mk tests/*.mk tests/*/*.mk)
