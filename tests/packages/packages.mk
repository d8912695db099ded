.PHONY: test-packages

# The tests get a network of their own, so that the README's ports are free, and a PID namespace, so that
# no container outlives them.
test-packages:
	@tests/install-packages test packages
	$(PYTHON) tests/packages/roots.py
	unshare --net --pid --kill-child --mount-proc sh -ec \
		'ip link set lo up; $(PYTHON) -m pytest -q $(or $(TESTS),tests/packages)'
