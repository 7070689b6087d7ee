# The handshake on the two versions of Kubernetes that have it built in.

SERVER_130 := $(call kubernetes-server,1.30.3)
SERVER_131 := $(call kubernetes-server,1.31.4)
CLASSIC_SERVERS = GPUSCHED_KUBE_130='$(SERVER_130)' GPUSCHED_KUBE_131='$(SERVER_131)'

CI_TARGETS += test-handshake

.PHONY: test-handshake bench-handshake

test-handshake: $(SERVER_130) $(SERVER_131)
	$(CLASSIC_SERVERS) $(GO_TEST) -count=1 -tags=classic -run=TestClassic ./test/handshake ./bench/handshake

bench-handshake: $(SERVER_131)
	$(CLASSIC_SERVERS) go run ./bench/handshake $(BENCH_FLAGS)
