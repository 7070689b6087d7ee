package main

import (
	"maps"
	"slices"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/pkg/overview"
	"gpusched.io/gpusched/pkg/render"
	"gpusched.io/gpusched/pkg/snapshot"
)

func (p *plugin) registerCompletions(root *cobra.Command) {
	for flag, complete := range map[string]cobra.CompletionFunc{
		"output": cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp), "namespace": p.completeNamespaces, "context": p.completeContexts,
	} {
		cobra.CheckErr(root.RegisterFlagCompletionFunc(flag, complete))
	}
}

func offer(names []string, err error) ([]string, cobra.ShellCompDirective) {
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	for i, name := range names {
		names[i] = render.Printable(name)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (p *plugin) completeContexts(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	config, err := p.kube.ToRawKubeConfigLoader().RawConfig()
	return offer(slices.Sorted(maps.Keys(config.Contexts)), err)
}

func (p *plugin) completeNamespaces(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	saved, err := p.load(cmd.Context(), "", snapshot.Namespaces)
	if err != nil {
		return offer(nil, err)
	}
	var names []string
	for _, namespace := range snapshot.All[*v1.Namespace](saved) {
		names = append(names, namespace.Name)
	}
	return offer(names, nil)
}

// completePods offers only those that are pending.
func (p *plugin) completePods(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	namespace, err := p.namespace()
	if err != nil || len(args) > 0 {
		return offer(nil, err)
	}
	saved, err := p.load(cmd.Context(), namespace, snapshot.Pods)
	if err != nil {
		return offer(nil, err)
	}
	var names []string
	for _, pod := range snapshot.All[*v1.Pod](saved) {
		if pod.Namespace == namespace && pod.Spec.NodeName == "" {
			names = append(names, pod.Name)
		}
	}
	return offer(names, nil)
}

func (p *plugin) completeTypes(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	_, cluster, err := p.survey(cmd.Context(), "", snapshot.Hardware)
	if err != nil {
		return offer(nil, err)
	}
	listing, err := cluster.Nodes(overview.Filter{})
	var names []string
	for _, total := range listing.Totals {
		names = append(names, total.Type)
	}
	return offer(names, err)
}
