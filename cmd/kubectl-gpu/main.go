// Command kubectl-gpu is the kubectl plugin that tells which GPUs are free, who uses them, and what would fit.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/render"
	"gpusched.io/gpusched/pkg/snapshot"
)

const (
	exitFailed    = 1
	exitNotAllFit = 2
)

var errNotAllFit = errors.New("not all replicas fit")

func main() {
	// Cobra would adopt the global flags of the scheduler's libraries, among them another --version.
	pflag.CommandLine = pflag.NewFlagSet(os.Args[0], pflag.ExitOnError)
	args := os.Args[1:]
	// kubectl asks a program of this name for completions.
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl_complete-") {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	// The scheduler's log is about a cluster that is not there.
	klog.SetLogger(logr.Discard())
	debug.SetGCPercent(snapshot.GCPercent)
	os.Exit(run(context.Background(), args, genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}))
}

func run(ctx context.Context, args []string, streams genericiooptions.IOStreams) int {
	root := newCommand(streams)
	root.SetArgs(args)
	switch err := root.ExecuteContext(ctx); {
	case err == nil:
		return 0
	case errors.Is(err, errNotAllFit):
		return exitNotAllFit
	default:
		_, _ = fmt.Fprintln(streams.ErrOut, "error:", render.Printable(strings.Join(strings.Fields(err.Error()), " "))) // There is nowhere else to report to.
		return exitFailed
	}
}
