package main

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"gpusched.io/gpusched/pkg/gputype"
	"gpusched.io/gpusched/pkg/overview"
	"gpusched.io/gpusched/pkg/render"
	"gpusched.io/gpusched/pkg/scheduler"
	"gpusched.io/gpusched/pkg/snapshot"
)

// listing has the flags that both listings take.
type listing struct {
	labels, fields string
	types          []string
	allNamespaces  bool
}

func (p *plugin) listingCommand(cmd *cobra.Command, run func(context.Context, overview.Filter, bool) error) *cobra.Command {
	var l listing
	cmd.Flags().StringVarP(&l.labels, "selector", "l", "", "Label selector, such as pool=h100")
	cmd.Flags().StringVar(&l.fields, "field-selector", "", "Field selector, such as metadata.name!=test")
	cmd.Flags().StringSliceVar(&l.types, "gpu-type", nil, "Only GPUs of these types, such as a100,h100")
	cmd.Flags().BoolVarP(&l.allNamespaces, "all-namespaces", "A", false, "List all namespaces")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("gpu-type", p.completeTypes))
	cmd.Args, cmd.ValidArgsFunction = cobra.MaximumNArgs(1), cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		filter := overview.Filter{Fragment: strings.Join(args, ""), Types: gputype.Parse(strings.Join(l.types, ","))}
		var labelsErr, fieldsErr error
		filter.Labels, labelsErr = labels.Parse(l.labels)
		filter.Fields, fieldsErr = fields.ParseSelector(l.fields)
		if err := errors.Join(labelsErr, fieldsErr); err != nil {
			return err
		}
		return run(cmd.Context(), filter, l.allNamespaces)
	}
	return cmd
}

func (p *plugin) survey(ctx context.Context, namespace string, kinds []*snapshot.Kind) (*snapshot.Snapshot, *overview.Cluster, error) {
	settings, err := scheduler.ReadSettings(p.schedulerConfig)
	if err != nil {
		return nil, nil, err
	}
	saved, err := p.load(ctx, namespace, kinds...)
	if err != nil {
		return nil, nil, err
	}
	return saved, overview.New(saved, settings), nil
}

func (p *plugin) nodesCommand() *cobra.Command {
	return p.listingCommand(&cobra.Command{
		Use: "nodes [NAME-FRAGMENT]", Aliases: []string{"node", "no"}, Short: "Draw each node's GPUs, with totals by type",
		Example: "  kubectl gpu nodes --gpu-type a100 -l topology.kubernetes.io/zone=zone-a",
	}, func(ctx context.Context, filter overview.Filter, _ bool) error {
		saved, cluster, err := p.survey(ctx, "", snapshot.Usage)
		if err != nil {
			return err
		}
		nodes, err := cluster.Nodes(filter)
		if err != nil {
			return err
		}
		return show(p, saved, nodes, unlessEmpty(p, len(nodes.Nodes), "No nodes with GPUs found.", render.Nodes))
	})
}

func (p *plugin) workloadsCommand() *cobra.Command {
	return p.listingCommand(&cobra.Command{
		Use: "workloads [NAME-FRAGMENT]", Aliases: []string{"workload"}, Short: "List the workloads that hold GPUs or wait for them",
		Example: "  kubectl gpu workloads -A --gpu-type a100",
	}, func(ctx context.Context, filter overview.Filter, allNamespaces bool) (err error) {
		none := "No GPU workloads found."
		if p.style.Namespaces = allNamespaces; !allNamespaces {
			if filter.Namespace, err = p.namespace(); err != nil {
				return err
			}
			none = "No GPU workloads found in " + filter.Namespace + " namespace."
		}
		saved, cluster, err := p.survey(ctx, filter.Namespace, snapshot.Workloads)
		if err != nil {
			return err
		}
		workloads, err := cluster.Workloads(filter)
		if err != nil {
			return err
		}
		return show(p, saved, workloads, unlessEmpty(p, len(workloads.Workloads), none, render.Workloads))
	})
}

// unlessEmpty has a remark take the place of a table without rows.
func unlessEmpty[T any](p *plugin, rows int, remark string, asText func(io.Writer, T, render.Style) error) func(io.Writer, T, render.Style) error {
	if rows > 0 {
		return asText
	}
	return func(io.Writer, T, render.Style) error { return p.remark("%s", remark) }
}
