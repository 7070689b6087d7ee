# The chart, the image, and the tests of installing them.

IMAGE ?= localhost/gpusched
IMAGE_ARCH ?= $(shell go env GOARCH)

# The oldest Kubernetes that serves resource.k8s.io/v1. It is tested as it comes, and then with shares,
# which are alpha there. Its limit of 32 counters a slice is too low for the MIG fixtures.
OLDEST_SERVER := $(call kubernetes-server,1.34.3)
DEFAULT_GATE_TESTS := TestManifest|TestAsManyPodsAsDevices|TestSharedClaim|TestAdminAccess|TestNetworkAttachedPool|TestClaimPinnedToUnusableNode
ALPHA_GATES := DRAConsumableCapacity=true
ALPHA_GATE_TESTS := TestPacking

ALPHA_FLAGS_1_35 := --feature-gates=$(ALPHA_GATES),DRAExtendedResource=true,DRAPartitionableDevices=true,DRADeviceTaints=true,DRADeviceBindingConditions=true
# These need the DeviceTaintRule of resource.k8s.io/v1. The second runs upstream's own command, which waits for that kind.
TAINT_RULE_TESTS := TestDeviceTaints|TestPluginInAnotherBuild

CI_TARGETS += check-manifests test-install test-image test-versions test-upstream-suite

.PHONY: manifests values-schema check-manifests image test-image test-install test-versions test-middle-versions test-upstream-suite FORCE

# The PodGroup CRD is left out: kubectl would overwrite, and later delete, one that another project installed.
bin/install.yaml: $(HELM) FORCE
	@mkdir -p bin
	@echo '# Generated from the chart by `make manifests`. Do not edit.' > $@
	cat $(sort $(wildcard manifests/crds/gpusched.io_*.yaml)) >> $@
	$(HELM) template gpusched manifests --namespace=kube-system --set=podGroupCRD=false >> $@

# Helm would apply a file in crds/ unconditionally, so .helmignore excludes this one, and a template reads the copy.
manifests: bin/install.yaml
	cp $< manifests/install.yaml
	cp manifests/crds/podgroups.yaml manifests/generated/podgroups.yaml

values-schema:
	$(GO_TEST) -count=1 -run=TestValuesSchemaMatchesGoTypes ./test/install -write-schema

check-manifests: bin/install.yaml
	$(HELM) lint --strict --quiet manifests
	@diff -u manifests/install.yaml $< || { echo 'manifests/install.yaml is stale: run make manifests' >&2; exit 1; }
	@diff -u manifests/generated/podgroups.yaml manifests/crds/podgroups.yaml || \
		{ echo 'manifests/generated/podgroups.yaml is stale: run make manifests' >&2; exit 1; }

image:
	CGO_ENABLED=0 GOOS=linux GOARCH=$(IMAGE_ARCH) go build -ldflags='$(LDFLAGS)' -o bin/image/scheduler ./cmd/scheduler
	rm -rf dist/image
	go run -C internal/image . -binary='$(CURDIR)/bin/image/scheduler' -arch=$(IMAGE_ARCH) -tag='$(IMAGE):$(or $(VERSION),devel)' -out='$(CURDIR)/dist'

test-image: image
	GPUSCHED_VERSION='$(VERSION)' go test -C internal/image -count=1 .

test-install: $(HELM)
	HELM='$(HELM)' $(GO_TEST) -count=1 -tags=install -run='TestHelm|TestClone' ./test/install

# Building these servers takes too long for CI. Version 1.35 has shares and extended resources only behind gates.
test-middle-versions: $(call kubernetes-build,1.35.12) $(call kubernetes-build,1.36.8)
	GPUSCHED_SERVER_DIR='$(word 1,$^)' $(GO_TEST) -run='$(DEFAULT_GATE_TESTS)' ./test/e2e ./test/install
	GPUSCHED_SERVER_DIR='$(word 1,$^)' GPUSCHED_SERVER_FLAGS='$(ALPHA_FLAGS_1_35)' $(GO_TEST) -skip='$(TAINT_RULE_TESTS)' ./test/e2e
	GPUSCHED_SERVER_DIR='$(word 2,$^)' $(GO_TEST) -skip='$(TAINT_RULE_TESTS)' ./test/e2e

test-upstream-suite:
	cd test/upstream && $(GO_TEST) .

test-versions: $(OLDEST_SERVER)
	GPUSCHED_SERVER_DIR='$<' $(GO_TEST) -run='$(DEFAULT_GATE_TESTS)' ./test/e2e ./test/install
	GPUSCHED_SERVER_DIR='$<' GPUSCHED_SERVER_FLAGS=--feature-gates=$(ALPHA_GATES) $(GO_TEST) -run='$(ALPHA_GATE_TESTS)' ./test/e2e
