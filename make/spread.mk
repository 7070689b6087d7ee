CONTROLLER_GEN = go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0

.PHONY: crds spread-vectors

# The CRDs and the deep-copy methods. Follow it with `make manifests`.
crds:
	$(CONTROLLER_GEN) object crd paths=./pkg/apis/... output:crd:dir=manifests/crds

# DATA is the folder that holds division.json and overrides.json.
DATA ?= ../shared/data

spread-vectors:
	$(GO_TEST) -tags=vectors -run=Vectors ./pkg/spread -vectors='$(abspath $(DATA))'

ifneq ($(wildcard $(DATA)/division.json),)
CI_TARGETS += spread-vectors
endif
