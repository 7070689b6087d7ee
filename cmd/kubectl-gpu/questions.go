package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/pkg/render"
	"gpusched.io/gpusched/pkg/snapshot"
	"gpusched.io/gpusched/pkg/whatif"
)

func (p *plugin) explainCommand() *cobra.Command {
	return &cobra.Command{
		Use: "explain POD", Short: "Say why a pod is pending, and what would make it fit",
		Example: "  kubectl gpu explain -n training worker-3",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: p.completePods,
		RunE: func(cmd *cobra.Command, args []string) error {
			namespace, err := p.namespace()
			if err != nil {
				return err
			}
			saved, err := p.load(cmd.Context(), "", snapshot.Scheduling...)
			if err != nil {
				return err
			}
			name := types.NamespacedName{Namespace: namespace, Name: strings.TrimPrefix(args[0], "pod/")}
			explanation, err := whatif.Explain(cmd.Context(), saved, name, p.options())
			if err != nil {
				return err
			}
			return show(p, saved, explanation, render.Explanation)
		},
	}
}

// takeFiles lets further paths follow one -f, as a shell's wildcard gives them.
func takeFiles(cmd *cobra.Command, run func(paths []string) error) *cobra.Command {
	files := cmd.Flags().StringArrayP("filename", "f", nil, "A file, a directory with all below it, or - for standard input")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if len(*files) == 0 {
			return errors.New("name the objects with -f FILE, -f DIRECTORY or -f -")
		}
		return run(slices.Concat(*files, args))
	}
	return cmd
}

func (p *plugin) fitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "fit -f FILE", Short: "Tell how many replicas fit now, and where; exit with 2 unless all do",
		Example: "  kubectl gpu fit -f deployment.yaml --replicas 16",
	}
	count := cmd.Flags().Int("replicas", 0, "Try this many replicas instead of the file's number")
	return takeFiles(cmd, func(paths []string) error {
		var replicas *int
		if *count < 0 {
			return errors.New("--replicas cannot be negative")
		} else if cmd.Flags().Changed("replicas") {
			replicas = count
		}
		namespace, err := p.namespace()
		if err != nil {
			return err
		}
		manifest, err := p.read(paths, namespace)
		if err != nil {
			return err
		}
		cluster, err := p.load(cmd.Context(), "", snapshot.Scheduling...)
		if err != nil {
			return err
		}
		fitting, err := whatif.Fit(cmd.Context(), cluster, manifest, replicas, p.options())
		if err == nil {
			err = show(p, cluster, fitting, render.Fitting)
		}
		if err == nil && !fitting.AllFit {
			return errNotAllFit
		}
		return err
	})
}

func (p *plugin) simulateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "simulate -f FILE|DIR|- ...", Short: "Run the scheduler on saved objects, with no cluster",
		Example: "  kubectl gpu simulate -f cluster.json -f job.yaml -o json",
	}
	return takeFiles(cmd, func(paths []string) error {
		options := p.options()
		saved, err := p.readCluster(slices.Concat(p.savedCluster, paths))
		if err != nil {
			return err
		}
		simulation, err := whatif.Simulate(cmd.Context(), saved, options)
		if err != nil {
			return err
		}
		return show(p, saved, simulation, unlessEmpty(p, len(simulation.Pods), "No unbound pods found.", render.Simulation))
	})
}

func (p *plugin) snapshotCommand() *cobra.Command {
	return &cobra.Command{
		Use: "snapshot", Short: "Save the cluster for simulate, without env values or other secrets",
		Example: "  kubectl gpu snapshot > cluster.json", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			saved, err := p.load(cmd.Context(), "", snapshot.Scheduling...)
			if err == nil {
				err = p.printNotes(saved)
			}
			if err != nil {
				return err
			}
			if saved.Redact(); p.output == "yaml" {
				return render.ObjectsAsYAML(p.Out, saved.Objects())
			}
			return render.ObjectsAsJSON(p.Out, saved.Objects())
		},
	}
}
