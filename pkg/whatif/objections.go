package whatif

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/overview"
	"gpusched.io/gpusched/pkg/plugins/gpu"
)

// stage orders the rules: where the pod may run, then its devices, then all else.
type stage uint8

const (
	eligibility stage = iota
	devices
	room
)

// Other plugins' objections are graded on the allocator's scale. These two are rules that no pod's ending lifts.
const (
	forbidden       = allocator.Taint
	pinnedElsewhere = allocator.Unsupported
)

// objection is one rule's refusal of one node.
type objection struct {
	// reason is the plugin's own, and text has the node's particulars.
	plugin, reason, text string
	stage                stage
	cause                allocator.Cause
	aboutGPUs            bool
	// isUnhealthy says that the node would have enough GPUs if all were healthy.
	isUnhealthy bool
	// resource is set if the node has too little of one.
	resource v1.ResourceName
}

func (o objection) passesWithTime() bool { return o.cause >= allocator.InUse }

// candidate is a node that was refused.
type candidate struct {
	node       *v1.Node
	objections []objection
	// kind is equal for nodes that are refused in the same way.
	kind string
	gpus overview.Counts
	// distance is compared entry by entry.
	distance []int
}

func (c candidate) hopeless() bool {
	return slices.ContainsFunc(c.objections, func(o objection) bool { return o.cause == allocator.NoDevices })
}

// measure puts a node that the pod may use before one that it has itself ruled out.
func (c candidate) measure() []int {
	hopeless, lasting, size := 0, 0, -c.gpus.Free
	for _, o := range c.objections {
		if !o.passesWithTime() {
			lasting++
		}
		switch o.cause {
		case allocator.NodeTooSmall:
			size = -c.gpus.Total
		case allocator.NoDevices:
			hopeless = 1
		}
	}
	first := c.objections[0]
	return []int{hopeless, len(c.objections), lasting, -int(min(first.stage, devices)), -int(first.cause), size}
}

func (q *inquiry) rank(nodes []*v1.Node, refusals [][]*fwk.Status) error {
	listing, err := q.cluster.Nodes(overview.Filter{})
	if err != nil {
		return err
	}
	counts := make(map[string]overview.Counts, len(listing.Nodes))
	for _, node := range listing.Nodes {
		counts[node.Name] = node.Counts
	}
	asked := resource.PodRequests(q.pod, resource.PodResourcesOptions{})
	askedGPUCount := q.cluster.Asked(q.pod)
	for i, node := range nodes {
		c := candidate{node: node, gpus: counts[node.Name]}
		for _, status := range refusals[i] {
			for _, reason := range status.Reasons() {
				c.objections = append(c.objections, q.objection(node, status, reason, asked))
			}
		}
		// Without a plugin on the node, or with too few, both plugins can tell of the same GPUs.
		if slices.ContainsFunc(c.objections, func(o objection) bool { return o.aboutGPUs && o.resource != "" }) && len(q.pod.Spec.ResourceClaims) == 0 {
			c.objections = slices.DeleteFunc(c.objections, func(o objection) bool { return o.plugin == gpu.Name })
		}
		c.markUnhealthy(askedGPUCount)
		slices.SortStableFunc(c.objections, func(a, b objection) int { return cmp.Compare(a.stage, b.stage) })
		for _, o := range c.objections {
			c.kind += o.reason + o.cause.String()
		}
		if len(c.objections) > 0 {
			c.distance = c.measure()
			q.candidates = append(q.candidates, c)
		}
	}
	slices.SortFunc(q.candidates, func(a, b candidate) int {
		return cmp.Or(slices.Compare(a.distance, b.distance), strings.Compare(a.node.Name, b.node.Name))
	})
	return nil
}

// markUnhealthy rewords the objections that come from GPUs which a driver or device plugin no longer offers.
func (c candidate) markUnhealthy(askedGPUCount int) {
	for i, o := range c.objections {
		if o.aboutGPUs && o.cause <= allocator.NodeTooSmall && c.gpus.Tainted > 0 && c.gpus.Total >= askedGPUCount &&
			(o.resource == "" || !new(c.node.Status.Capacity[o.resource]).IsZero()) {
			c.objections[i].cause, c.objections[i].isUnhealthy = forbidden, true
			c.objections[i].text = fmt.Sprintf("%d of the node's %d GPUs are unhealthy", c.gpus.Tainted, c.gpus.Total)
		}
	}
}

func (q *inquiry) objection(node *v1.Node, status *fwk.Status, reason string, asked v1.ResourceList) objection {
	o := objection{plugin: status.Plugin(), reason: reason, text: strings.TrimPrefix(reason, "node(s) "), stage: room, cause: forbidden}
	if status.Code() == fwk.Unschedulable {
		o.cause = allocator.InUse
	}
	switch o.plugin {
	case names.NodeUnschedulable, names.NodeName, names.TaintToleration, names.NodeAffinity:
		o.stage, o.cause = eligibility, forbidden
	case gpu.Name:
		o.stage, o.cause, o.aboutGPUs = devices, pinnedElsewhere, true
		if fit := q.Inventory.Fit(q.need, node.Name); !fit.PinnedElsewhere && fit.Devices != allocator.Fits {
			obstacle := q.Inventory.Obstacle(q.need, node.Name)
			o.cause, o.text = obstacle.Cause, obstacle.Text
		}
	case names.NodeResourcesFit:
		if name, found := strings.CutPrefix(reason, "Insufficient "); found {
			o.resource, o.aboutGPUs = v1.ResourceName(name), q.cluster.CountsGPUs(v1.ResourceName(name))
			wanted, has := asked[o.resource], node.Status.Allocatable[o.resource]
			o.text = fmt.Sprintf("needs %s %s; the node has %s", &wanted, name, &has)
			switch {
			case has.IsZero():
				o.cause = allocator.NoDevices
			case wanted.Cmp(has) > 0:
				o.cause = allocator.NodeTooSmall
			default:
				o.text += ", but too little of that is free"
			}
		}
	}
	return o
}
