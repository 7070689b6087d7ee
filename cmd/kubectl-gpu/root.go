package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"gpusched.io/gpusched/internal/version"
	"gpusched.io/gpusched/pkg/render"
	"gpusched.io/gpusched/pkg/snapshot"
	"gpusched.io/gpusched/pkg/whatif"
)

// plugin has the flags that all commands share.
type plugin struct {
	genericiooptions.IOStreams
	kube            *genericclioptions.ConfigFlags
	output          string
	style           render.Style
	savedCluster    []string
	schedulerConfig string
	maxSize         resource.QuantityValue
}

var formats = []string{"wide", "json", "yaml"}

func newCommand(streams genericiooptions.IOStreams) *cobra.Command {
	p := &plugin{IOStreams: streams, kube: genericclioptions.NewConfigFlags(true)}
	p.kube.CacheDir, p.maxSize.Quantity = nil, *resource.NewQuantity(snapshot.DefaultMaxSize, resource.BinarySI)
	root := &cobra.Command{
		Use: "kubectl-gpu", Short: "See which GPUs are free, who uses them, why a pod waits, and what would fit",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl gpu"},
		Version:     version.String(), SilenceUsage: true, SilenceErrors: true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		PersistentPreRunE: func(*cobra.Command, []string) error {
			if p.output != "" && !slices.Contains(formats, p.output) {
				return fmt.Errorf("output format %q is not one of %s", p.output, strings.Join(formats, ", "))
			}
			p.style.Wide, p.style.Colour = p.output == "wide", printers.AllowsColorOutput(p.Out)
			return nil
		},
	}
	root.SetOut(streams.Out)
	root.SetErr(streams.ErrOut)
	root.SetVersionTemplate("{{.Version}}\n")
	flags := root.PersistentFlags()
	p.kube.AddFlags(flags)
	flags.StringVarP(&p.output, "output", "o", "", "Output format: wide, json or yaml")
	flags.BoolVar(&p.style.NoHeaders, "no-headers", false, "Print only the rows of a table")
	flags.StringSliceVar(&p.savedCluster, "snapshot", nil, "Read the cluster from these files or directories instead of asking it")
	flags.StringVar(&p.schedulerConfig, "scheduler-config", "", "The scheduler's KubeSchedulerConfiguration, if it has one")
	flags.Var(&p.maxSize, "max-size", "Refuse files that add up to more than this")
	root.AddCommand(p.nodesCommand(), p.workloadsCommand(), p.explainCommand(), p.fitCommand(), p.simulateCommand(), p.snapshotCommand(), &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Fprintln(p.Out, root.Version)
			return err
		},
	})
	p.registerCompletions(root)
	return root
}

func (p *plugin) namespace() (string, error) {
	namespace, _, err := p.kube.ToRawKubeConfigLoader().Namespace()
	if clientcmd.IsEmptyConfig(err) {
		return "default", nil
	}
	return namespace, err
}

func (p *plugin) read(paths []string, namespace string) (*snapshot.Snapshot, error) {
	return snapshot.Reader{Namespace: namespace, MaxSize: p.maxSize.Value(), Stdin: p.In}.Read(paths...)
}

// readCluster does not consult the kubeconfig, so that the same files give everyone the same answer.
func (p *plugin) readCluster(paths []string) (*snapshot.Snapshot, error) {
	saved, err := p.read(paths, cmp.Or(*p.kube.Namespace, "default"))
	if err == nil {
		saved.Mend()
	}
	return saved, err
}

// load fetches from the cluster, unless --snapshot stands in for it.
func (p *plugin) load(ctx context.Context, namespace string, kinds ...*snapshot.Kind) (*snapshot.Snapshot, error) {
	if len(p.savedCluster) > 0 {
		return p.readCluster(p.savedCluster)
	}
	config, err := p.kube.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	config.WarningHandler = rest.NoWarnings{}
	return snapshot.Fetch(ctx, config, namespace, kinds...)
}

func (p *plugin) remark(format string, args ...any) error {
	_, err := fmt.Fprintln(p.ErrOut, render.Printable(fmt.Sprintf(format, args...)))
	return err
}

func (p *plugin) printNotes(saved *snapshot.Snapshot) (err error) {
	for _, note := range saved.Notes {
		err = errors.Join(err, p.remark("note: %s", note))
	}
	return err
}

// progressInterval is how long a run takes before it reports progress, and between reports.
var progressInterval = 2 * time.Second

func (p *plugin) options() whatif.Options {
	began, sometimes := time.Now(), rate.Sometimes{Interval: progressInterval}
	return whatif.Options{Config: p.schedulerConfig, Progress: func(done, total int) {
		if time.Since(began) >= progressInterval {
			sometimes.Do(func() { _ = p.remark("tried %d of %d pods", done, total) }) // The answer matters more than its progress.
		}
	}}
}

// show prints the notes, and then the answer in the chosen format.
func show[T any](p *plugin, saved *snapshot.Snapshot, answer T, asText func(io.Writer, T, render.Style) error) error {
	if err := p.printNotes(saved); err != nil {
		return err
	}
	switch p.output {
	case "json":
		return render.JSON(p.Out, answer)
	case "yaml":
		return render.YAML(p.Out, answer)
	}
	return asText(p.Out, answer, p.style)
}
