# make test-packages: builds the packages on each release, boots it, and follows the README there.

RELEASES ?= debian12 debian13
PACKAGE_BUILDS := $(RELEASES:%=build-packages/%)
PACKAGE_TESTS := $(RELEASES:%=test-packages/%)

.PHONY: test-packages package-test-tools $(PACKAGE_BUILDS) $(PACKAGE_TESTS)

test-packages:
	@tests/install-packages roots
	@$(MAKE) --no-print-directory -j --output-sync $(PACKAGE_TESTS)

package-test-tools:
	@tests/install-packages test packages

$(PACKAGE_BUILDS): build-packages/%:
	@$(PYTHON) tests/packages/roots.py $*

$(PACKAGE_TESTS): test-packages/%: build-packages/% package-test-tools
	tests/packages/apart $(PYTHON) -m pytest -q --release=$* $(or $(TESTS),tests/packages)
