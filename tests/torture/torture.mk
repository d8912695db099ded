# make torture. README.md beside this file describes the variables.

torture_option = $(if $($(1)),--$(2)='$($(1))')

.PHONY: torture

torture:
	@tests/install-packages test
	@$(MAKE) $(PARALLEL) --silent all
	@$(RIG_ENV) $(PYTHON) -m torture $(call torture_option,SEED,seed) \
		$(call torture_option,DURATION,duration) $(call torture_option,SOURCE,source) \
		$(call torture_option,AFTER_PUBLISH,after-publish) $(call torture_option,RATE,rate) \
		$(call torture_option,FAULTS,faults) $(call torture_option,EVENTS,events)

ifneq ($(findstring thread,$(SANITIZE)),)
$(BUILD)/outboxd $(BUILD)/outboxctl: $(BUILD)/tests/torture/c11_threads.o
endif
