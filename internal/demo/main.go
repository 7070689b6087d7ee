// Command demo runs the scheduler in a sandbox with a mixed fleet, applies the examples, and shows the outcome.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/pflag"

	"gpusched.io/gpusched/internal/sandbox"
)

func main() {
	keep := pflag.Bool("keep", false, "keep the cluster up until interrupted")
	examples := pflag.String("examples", "examples", "a YAML file or a directory of them to apply; empty for none")
	pflag.Parse()
	log.SetFlags(0)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *examples, *keep)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, examples string, keep bool) (err error) {
	files, err := yamlFiles(examples)
	if err != nil {
		return err
	}
	log.Print("Building and starting a control plane.")
	cluster, err := sandbox.Start(ctx, sandbox.Options{Controllers: true, Kubelet: true})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		err = errors.Join(err, cluster.Stop())
	}()
	if err := populate(ctx, cluster, files); err != nil {
		return err
	}
	if err := report(ctx, os.Stdout, cluster); err != nil || !keep {
		return err
	}
	if _, err := fmt.Printf("\nThe cluster stays up until Ctrl-C. Its logs are in %s. In another terminal:\n\nexport KUBECONFIG=%s\n", cluster.Dir, cluster.Kubeconfig); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}
