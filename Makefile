# build, install, demo, sandbox, test, bench and image need only Go. Targets that need other
# programs install them; see make/tools.mk.

.DEFAULT_GOAL := build
.DELETE_ON_ERROR:

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
LDFLAGS = -s -w -X gpusched.io/gpusched/internal/version.stamped=$(VERSION)

# The first test to need the control plane builds it, within this time. Vetting is left to lint.
GO_TEST = go test -vet=off -timeout=30m $(TEST_FLAGS)

# What .ci/run makes after lint and test. Files in make/ add to it.
CI_TARGETS :=

include make/tools.mk
include $(filter-out make/tools.mk,$(sort $(wildcard make/*.mk)))

.PHONY: build install demo sandbox test test-race vendor-data bench ci-targets

build:
	go build -ldflags='$(LDFLAGS)' -o bin/ ./cmd/...

install:
	go install -ldflags='$(LDFLAGS)' ./cmd/...

# Not `go run`, which reports Ctrl-C as a failure.
demo sandbox:
	@echo 'Compiling. The first time, that takes several minutes.'
	@go build -ldflags='-s -w' -o bin/sandbox/demo ./internal/demo
	@exec bin/sandbox/demo --keep=$(if $(filter sandbox,$@),true,false) $(DEMO_FLAGS)

test:
	$(GO_TEST) ./...

# The race detector covers the tests and the scheduler that they start. The control plane is spared a
# second, slower build: packages without tests are left out, and the tests see the caller's CGO_ENABLED.
test-race:
	CGO_ENABLED=1 go build -race -o bin/race/scheduler ./cmd/scheduler
	GPUSCHED_SCHEDULER='$(CURDIR)/bin/race/scheduler' CGO_ENABLED=1 \
		$(GO_TEST) -race -exec='env CGO_ENABLED=$(shell go env CGO_ENABLED)' \
		$$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...)

vendor-data:
	$(if $(DIR),,$(error name the folder that holds expected.tsv: make vendor-data DIR=...))
	GPUSCHED_VENDOR_DATA='$(abspath $(DIR))' $(GO_TEST) -tags=vendordata ./test/vendordata

bench:
	go test -timeout=60m -run='^$$' -bench=. -benchmem ./bench/... ./pkg/...
	go run ./bench/e2e $(BENCH_FLAGS)
	go run ./bench/guard

ci-targets: $(CI_TARGETS)
