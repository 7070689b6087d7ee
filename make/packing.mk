.PHONY: replay replay-check

# OPENB is a folder with the CSV files of Alibaba's GPU trace; see docs/packing.md.
OPENB ?= ../shared/data/openb

replay:
	go run ./bench/replay -data '$(OPENB)' $(REPLAY_FLAGS)

# One order of three traces that stress different things: shares, GPU types and whole nodes.
replay-check:
	go run ./bench/replay -data '$(OPENB)' -traces gpushare40,gpuspec33,multigpu20 -seeds 1

ifneq ($(wildcard $(OPENB)),)
CI_TARGETS += replay-check
endif
