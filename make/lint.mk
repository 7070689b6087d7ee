MODULES = $(patsubst %/go.mod,%,$(shell find . -name bin -prune -o -name go.mod -print))

# Every tag that holds a test file back from plain `make test`, so that those files are checked too.
TEST_TAGS = $(shell grep -rh --include='*_test.go' --exclude-dir=bin '^//go:build [a-z0-9]*$$' . | cut -d' ' -f2 | sort -u | paste -sd, -)

.PHONY: lint

lint: $(GOLANGCI_LINT)
	set -e; for module in $(MODULES); do \
		(cd $$module && $(GOLANGCI_LINT) run --config='$(CURDIR)/.golangci.yml' --build-tags=$(TEST_TAGS)); \
		go vet -C $$module -tags=$(TEST_TAGS) ./...; \
	done
