# Programs at fixed versions. To use one, make its path a prerequisite.

TOOLS := $(CURDIR)/bin/tools

# golangci-lint must be built with the Go version of the code that it checks.
GOLANGCI_LINT := $(TOOLS)/golangci-lint@v2.16.0/golangci-lint
HELM := $(TOOLS)/helm@v4.3.3/helm

# $(call kubernetes-server,1.34.3) is the directory of that version's kube-apiserver and other servers, from conda-forge.
kubernetes-server = $(TOOLS)/kubernetes-server@$(1)/bin

$(TOOLS)/golangci-lint@%/golangci-lint:
	GOBIN='$(@D)' go install -ldflags='-s -w' github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$*

$(TOOLS)/helm@%/helm:
	GOBIN='$(@D)' go install -ldflags='-s -w' helm.sh/helm/v4/cmd/helm@$*

$(TOOLS)/kubernetes-server@%/bin:
	micromamba create --yes --quiet --channel conda-forge --prefix '$(@D)' kubernetes-server=$*

# $(call kubernetes-build,1.36.8) is the same for a version that conda-forge lacks. Its build takes about ten minutes.
kubernetes-build = $(TOOLS)/kubernetes-build@$(1)/bin

# Kubernetes' go.mod finds its staging modules by relative paths, so a module that imports it must name their releases.
$(TOOLS)/kubernetes-build@%/bin:
	rm -rf '$(@D)' && mkdir -p '$(@D)'
	cd '$(@D)' && go mod init servers && go mod edit -require=k8s.io/kubernetes@v$* $$( \
		sed -n 's|^\t\(k8s.io/[a-z-]*\) => ./staging/.*|-replace=\1=\1@v$(patsubst 1.%,0.%,$*)|p' \
		"$$(go list -mod=mod -m -f '{{.GoMod}}' k8s.io/kubernetes@v$*)")
	cd '$(@D)' && go build -mod=mod -buildvcs=false -o bin/ -ldflags='-s -w $(addprefix -X k8s.io/component-base/version.git,\
		Version=v$* Major=1 Minor=$(word 2,$(subst ., ,$*)))' \
		$(addprefix k8s.io/kubernetes/cmd/kube-,apiserver controller-manager scheduler)
