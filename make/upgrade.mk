# Upgrades from the previous release. `make test` covers its stored objects; these targets need more.

PREVIOUS_RELEASE := 039b0d2
PREVIOUS_DIR := $(CURDIR)/bin/release-$(PREVIOUS_RELEASE)

CI_TARGETS += test-upgrade-chart test-upgrade

.PHONY: test-upgrade-chart test-upgrade upgrade-samples

$(PREVIOUS_DIR)/Makefile:
	mkdir -p '$(@D)'
	git archive $(PREVIOUS_RELEASE) | tar -x -C '$(@D)'

# With today's go.mod, the build shares one compilation of Kubernetes with the tests.
$(PREVIOUS_DIR)/scheduler $(PREVIOUS_DIR)/kubectl-gpu: $(PREVIOUS_DIR)/Makefile go.mod go.sum
	cp go.mod go.sum '$(@D)'
	go build -C '$(@D)' -buildvcs=false -ldflags='-s -w' -o '$@' ./cmd/$(@F)

test-upgrade-chart: $(HELM) $(PREVIOUS_DIR)/scheduler
	HELM='$(HELM)' GPUSCHED_PREVIOUS_DIR='$(PREVIOUS_DIR)' \
		$(GO_TEST) -count=1 -tags=upgrade -run=TestChart ./test/upgrade

test-upgrade: $(PREVIOUS_DIR)/scheduler
	GPUSCHED_PREVIOUS_DIR='$(PREVIOUS_DIR)' $(GO_TEST) -count=1 -tags=upgrade -run=TestLiveUpgrade ./test/upgrade

upgrade-samples: $(PREVIOUS_DIR)/scheduler $(PREVIOUS_DIR)/kubectl-gpu
	GPUSCHED_PREVIOUS_DIR='$(PREVIOUS_DIR)' $(GO_TEST) -count=1 -tags=upgrade -run=TestLiveUpgrade ./test/upgrade -write-samples
