NODES ?= 5000

.PHONY: kubectl-vendor-data bench-kubectl

# The part of vendor-data that needs no cluster.
kubectl-vendor-data:
	$(MAKE) vendor-data TEST_FLAGS=-run=TestSimulate

bench-kubectl:
	go test -vet=off -timeout=30m -run='^$$' -bench=. -benchtime=2x ./bench/kubectl -nodes=$(NODES)
