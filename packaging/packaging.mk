# make install, uninstall, deb and rpm. Both packages are filled by `make install`.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
SBINDIR ?= $(PREFIX)/sbin
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man

# The programs look here whatever the PREFIX.
INSTALLED_CONFIG := /etc/outboxd.conf
INSTALLED_UNIT = $(PREFIX)/lib/systemd/system/outboxd.service
INSTALLED_SYSUSERS = $(PREFIX)/lib/sysusers.d/outboxd.conf

# SOURCE:DESTINATION
INSTALLED_PROGRAMS = $(BUILD)/outboxd:$(SBINDIR)/outboxd $(BUILD)/outboxctl:$(BINDIR)/outboxctl
INSTALLED_DATA = $(BUILD)/outboxd.service:$(INSTALLED_UNIT) \
	systemd/outboxd.sysusers:$(INSTALLED_SYSUSERS) \
	systemd/outboxd.catalog:$(PREFIX)/lib/systemd/catalog/outboxd.catalog \
	$(foreach f,$(wildcard man/*.[1-8]),$f:$(MANDIR)/man$(subst .,,$(suffix $f))/$(notdir $f)) \
	$(foreach f,outboxd outboxctl,packaging/completion/$f.bash:$(DATADIR)/bash-completion/completions/$f) \
	$(foreach f,sql/outbox.sql sql/inbox.sql packaging/removal.txt,$f:$(DATADIR)/outboxd/$(notdir $f)) \
	$(foreach f,$(shell find conf -type f),$f:$(DATADIR)/outboxd/$(f:conf/%=%))

install_source = $(word 1,$(subst :, ,$1))
install_destination = "$(DESTDIR)$(word 2,$(subst :, ,$1))"
define install_file
install -D -m $1 $(call install_source,$2) $(call install_destination,$2)

endef

.PHONY: install install-files uninstall deb rpm

install-files: all
	$(RM) $(BUILD)/outboxd.service
	sed -e 's|=/usr/sbin/|=$(SBINDIR)/|;t' -e 's|=/usr/bin/|=$(BINDIR)/|' systemd/outboxd.service \
		> $(BUILD)/outboxd.service
	$(foreach pair,$(INSTALLED_PROGRAMS),$(call install_file,755,$(pair)))
	$(foreach pair,$(INSTALLED_DATA),$(call install_file,644,$(pair)))

install: install-files
ifdef DESTDIR
	test -e "$(DESTDIR)$(INSTALLED_CONFIG)" || install -D -m 640 conf/outboxd.conf "$(DESTDIR)$(INSTALLED_CONFIG)"
else
	@packaging/set-up-system "$(INSTALLED_SYSUSERS)" conf/outboxd.conf $(INSTALLED_CONFIG)
endif

# The configuration and the user stay.
uninstall:
	$(RM) $(foreach pair,$(INSTALLED_PROGRAMS) $(INSTALLED_DATA),$(call install_destination,$(pair)))
	$(RM) -r "$(DESTDIR)$(DATADIR)/outboxd"
	@cat packaging/removal.txt

PACKAGE_NAME := outboxd-$(VERSION)
PACKAGE_SOURCES := Makefile src conf sql systemd man packaging README.md LICENSE $(wildcard CHANGELOG.md)
# The package's own make must not inherit BUILD, SANITIZE or the like from this one.
PACKAGE_ENV := env -u MAKEFLAGS -u MAKELEVEL -u MFLAGS -u BUILD -u SANITIZE -u DESTDIR
DEB_TREE := $(BUILD)/deb/$(PACKAGE_NAME)

deb:
	@tests/install-packages build deb
	$(RM) -r $(BUILD)/deb $(BUILD)/outboxd_*.deb $(BUILD)/outboxd-dbgsym_*.deb
	mkdir -p $(DEB_TREE)
	cp -R $(PACKAGE_SOURCES) packaging/debian $(DEB_TREE)
	sed -e 's/@VERSION@/$(VERSION)/' -e "s/@DATE@/$$(date -R $${SOURCE_DATE_EPOCH:+-u -d @$$SOURCE_DATE_EPOCH})/" \
		packaging/debian/changelog.in > $(DEB_TREE)/debian/changelog
	cd $(DEB_TREE) && $(PACKAGE_ENV) dpkg-buildpackage --build=binary --no-sign
	mv $(BUILD)/deb/*.deb $(BUILD)

# --nodeps: off an rpm system, rpm's database does not know the libraries that were just checked.
rpm:
	@tests/install-packages build rpm
	$(RM) -r $(BUILD)/rpm $(BUILD)/outboxd-*.rpm
	mkdir -p $(BUILD)/rpm/SOURCES
	tar -czf $(BUILD)/rpm/SOURCES/$(PACKAGE_NAME).tar.gz --transform 's|^|$(PACKAGE_NAME)/|' $(PACKAGE_SOURCES)
	cp systemd/outboxd.sysusers $(BUILD)/rpm/SOURCES
	sed 's/@VERSION@/$(VERSION)/' packaging/outboxd.spec.in > $(BUILD)/rpm/outboxd.spec
	$(PACKAGE_ENV) rpmbuild -bb --nodeps --define '_topdir $(abspath $(BUILD))/rpm' $(BUILD)/rpm/outboxd.spec
	mv $(BUILD)/rpm/RPMS/*/*.rpm $(BUILD)
