# `make image` builds the same image without a daemon.
FROM --platform=$BUILDPLATFORM golang:1.27 AS build
WORKDIR /src
COPY . .
ARG TARGETARCH
ARG VERSION=devel
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOARCH=$TARGETARCH make build VERSION=$VERSION

FROM scratch
COPY --from=build /src/bin/scheduler /scheduler
USER 65532:65532
ENTRYPOINT ["/scheduler"]
