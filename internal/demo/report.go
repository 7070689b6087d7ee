package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	v1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/printers"

	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/overview"
	"gpusched.io/gpusched/pkg/render"
	"gpusched.io/gpusched/pkg/snapshot"
	"gpusched.io/gpusched/pkg/whatif"
)

// report prints what the scheduler did with each pod, and then the listings of kubectl gpu.
func report(ctx context.Context, out io.Writer, cluster *sandbox.Cluster) error {
	saved, err := snapshot.Fetch(ctx, cluster.Config, "", snapshot.Workloads...)
	if err != nil {
		return err
	}
	view := overview.New(saved, inventory.Settings{})
	workloads, workloadsErr := view.Workloads(overview.Filter{})
	nodes, nodesErr := view.Nodes(overview.Filter{})
	if err := errors.Join(workloadsErr, nodesErr); err != nil {
		return err
	}
	style := render.Style{Namespaces: true, Colour: printers.AllowsColorOutput(out)}
	heading := func(text string) error {
		_, err := fmt.Fprintf(out, "\n%s\n", text)
		return err
	}
	return errors.Join(
		heading("What the scheduler did:"), render.Simulation(out, outcomes(saved, view), style),
		heading("$ kubectl gpu workloads -A"), render.Workloads(out, workloads, style),
		heading("$ kubectl gpu nodes"), render.Nodes(out, nodes, style))
}

func outcomes(saved *snapshot.Snapshot, view *overview.Cluster) (all whatif.Simulation) {
	for _, pod := range snapshot.All[*v1.Pod](saved) {
		outcome := whatif.Placement{Namespace: pod.Namespace, Name: pod.Name, Node: pod.Spec.NodeName, Reason: pod.Spec.SchedulerName + " has not answered yet"}
		if refusal := world.Refusal(pod); refusal != nil {
			outcome.Reason = refusal.Message
		}
		for _, claim := range view.Allocated(pod) {
			outcome.Devices = append(outcome.Devices, overview.DeviceNames(claim.Status.Allocation)...)
		}
		all.Pods = append(all.Pods, outcome)
	}
	return all
}
