// Package version tells which build of the project is running.
package version

import (
	"fmt"
	"runtime/debug"
)

// stamped is set by the Makefile, for builds in which Go records no version.
var stamped string

// String gives the project's version, and that of the Kubernetes libraries and Go.
func String() string {
	info, found := debug.ReadBuildInfo()
	if !found {
		return "gpusched (unknown build)"
	}
	own, kubernetes := info.Main.Version, "unknown"
	if stamped != "" {
		own = stamped
	}
	for _, module := range info.Deps {
		if module.Path == "k8s.io/api" {
			kubernetes = "v1" + module.Version[len("v0"):]
		}
	}
	return fmt.Sprintf("gpusched %s (Kubernetes %s, %s)", own, kubernetes, info.GoVersion)
}
