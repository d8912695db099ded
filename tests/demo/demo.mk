# make demo: a coffee shop on throwaway servers.

.PHONY: demo

demo:
	@tests/install-packages demo
	@$(MAKE) --no-print-directory --question all || echo "Building outboxd..."
	@$(MAKE) $(PARALLEL) --silent all
	@$(RIG_ENV) $(PYTHON) -m demo
