# The long form of the chaos test. `make test` runs the short form: seed 1, for one round.

SEEDS ?= 20
FIRST_SEED ?= 1
# In one round, a seed kills the leader, pauses it, and restarts the API server.
ROUNDS ?= 3
# A seed mostly waits, and needs about half a core and 1 GiB.
PARALLEL_SEEDS ?= 4

.PHONY: chaos

chaos:
	$(GO_TEST) -count=1 -timeout=0 -v -parallel=$(PARALLEL_SEEDS) -run=TestChaos ./test/chaos \
		-first-seed=$(FIRST_SEED) -seeds=$(SEEDS) -rounds=$(ROUNDS)
