package whatif

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/utils/ptr"

	"gpusched.io/gpusched/pkg/allocator"
	"gpusched.io/gpusched/pkg/plugins/gpu"
	spreadplugin "gpusched.io/gpusched/pkg/plugins/spread"
	"gpusched.io/gpusched/pkg/snapshot"
	"gpusched.io/gpusched/pkg/spread"
)

// remedies are all needed together.
func (q *inquiry) remedies(ctx context.Context, c candidate) ([]string, error) {
	var remedies []string
	lasting := sets.New[string]()
	for _, o := range c.objections {
		if !o.passesWithTime() {
			remedies = append(remedies, q.advice(c.node, o))
			lasting.Insert(o.plugin)
		}
	}
	hasAll := len(remedies) == len(c.objections)
	// A pin makes two plugins object, for one cause.
	if remedies = slices.Compact(remedies); hasAll {
		return remedies, nil
	}
	leaving, helps, err := q.podsInTheWay(ctx, c.node.Name, lasting)
	constrained := slices.ContainsFunc(c.objections, func(o objection) bool { return o.cause == allocator.Constraint })
	switch {
	case helps && len(leaving) > 0:
		remedies = append(remedies, "wait for, or move, "+strings.Join(leaving, ", "))
	case constrained:
		remedies = append(remedies, "drop or loosen the claim's constraint, which not even the idle node meets")
	case len(remedies) == 0:
		remedies = append(remedies, "ask for less, or free what is held or kept for others: it would not fit even if every pod left the node")
	}
	return remedies, err
}

// podsInTheWay empties a node, and then brings back every pod that can stay. So none of those named is needless.
// It overlooks the plugins whose objections have other remedies.
func (q *inquiry) podsInTheWay(ctx context.Context, node string, overlooked sets.Set[string]) (leaving []string, helps bool, err error) {
	tenants := slices.DeleteFunc(snapshot.All[*v1.Pod](q.saved), func(pod *v1.Pod) bool { return pod.Spec.NodeName != node || snapshot.Finished(pod) })
	// Those that come first are likeliest to stay: the important, those without GPUs, and then the large.
	slices.SortStableFunc(tenants, func(a, b *v1.Pod) int {
		first, second := q.cluster.Asked(a), q.cluster.Asked(b)
		return cmp.Or(cmp.Compare(corehelpers.PodPriority(b), corehelpers.PodPriority(a)), cmp.Compare(min(first, 1), min(second, 1)), cmp.Compare(second, first))
	})
	fits := func() (bool, error) {
		e, err := q.Examine(ctx, q.pod, node)
		return err == nil && e.Blocker == "" && !slices.ContainsFunc(e.Refusals[0], func(s *fwk.Status) bool { return !overlooked.Has(s.Plugin()) }), err
	}
	allocated, returns := make([][]*resourceapi.ResourceClaim, len(tenants)), make([]func() error, len(tenants))
	for i, pod := range tenants {
		allocated[i] = q.cluster.Allocated(pod)
		if returns[i], err = q.Vacate(pod, allocated[i]); err != nil {
			return nil, false, err
		}
	}
	if helps, err = fits(); err != nil {
		return nil, false, err
	}
	var away []func() error
	for i, pod := range tenants {
		returnErr := returns[i]()
		stillFits, err := fits()
		if err = errors.Join(returnErr, err); err != nil {
			return nil, false, err
		}
		if helps && !stillFits {
			bringBack, err := q.Vacate(pod, allocated[i])
			if err != nil {
				return nil, false, err
			}
			leaving, away = append(leaving, snapshot.NameOf(pod).String()), append(away, bringBack)
		}
	}
	for _, bringBack := range away {
		err = errors.Join(err, bringBack())
	}
	return leaving, helps, err
}

func (q *inquiry) advice(node *v1.Node, o objection) string {
	switch {
	case o.isUnhealthy:
		return "restart the node's driver or device plugin, or repair its GPUs"
	case o.plugin == gpu.Name:
		return q.deviceAdvice(node, o)
	case o.resource != "" && o.cause == allocator.NoDevices:
		return fmt.Sprintf("check the name %s, or install the device plugin that offers it", o.resource)
	case o.resource != "":
		return fmt.Sprintf("ask for at most %s %s, or add a larger node", new(node.Status.Allocatable[o.resource]), o.resource)
	case o.plugin == names.NodeUnschedulable:
		return "uncordon the node"
	case o.plugin == names.TaintToleration:
		taint, _ := untoleratedTaint(q.pod, node) // The plugin has found one.
		return "tolerate the taint " + taint.ToString() + ", or remove it"
	case o.plugin == names.NodeAffinity:
		return q.labelAdvice(node)
	case o.plugin == spreadplugin.Name:
		return q.getSpreadAdvice()
	}
	return "lift the objection of plugin " + o.plugin
}

func (q *inquiry) getSpreadAdvice() string {
	if policy, target, isPinned := spread.PinOf(q.pod); isPinned {
		return fmt.Sprintf("SpreadPolicy %s pinned it to target %s: add room to the target that it waits for, "+
			"or change the policy and delete the pod", policy, target)
	}
	return "add room to the target that it waits for, or change its SpreadPolicy"
}

func (q *inquiry) labelAdvice(node *v1.Node) string {
	var changes []string
	for _, key := range slices.Sorted(maps.Keys(q.pod.Spec.NodeSelector)) {
		if value, labelled := node.Labels[key]; !labelled {
			changes = append(changes, fmt.Sprintf("it asks for %s=%s, and the node has no such label", key, q.pod.Spec.NodeSelector[key]))
		} else if value != q.pod.Spec.NodeSelector[key] {
			changes = append(changes, fmt.Sprintf("it asks for %s=%s, and the node has %s", key, q.pod.Spec.NodeSelector[key], value))
		}
	}
	if _, _, isPinned := spread.PinOf(q.pod); isPinned && len(changes) == 0 {
		return q.getSpreadAdvice()
	} else if len(changes) == 0 {
		return "widen the pod's required node affinity"
	}
	return "change the nodeSelector: " + strings.Join(changes, "; ")
}

func (q *inquiry) deviceAdvice(node *v1.Node, o objection) string {
	switch o.cause {
	case allocator.NoDevices:
		return "check the class or type that it names, or add a node whose driver publishes such devices"
	case allocator.NodeTooSmall:
		return "ask for no more than the node has and use more pods, or add a larger node"
	case allocator.Capacity:
		return "ask for less of each device, or add larger devices"
	case allocator.Selector, allocator.MissingAttribute:
		return "correct the claim; " + q.attributesOf(node, o.text)
	case allocator.Taint:
		return "tolerate the device taint in the claim, or remove the taint"
	}
	return "clear the cause that is named above"
}

var identifier = regexp.MustCompile(`\w+`)

// attributesOf gives the values of the attributes that a text mentions, in any case. If it mentions none, it gives their names.
func (q *inquiry) attributesOf(node *v1.Node, text string) string {
	words := sets.New(identifier.FindAllString(strings.ToLower(text), -1)...)
	all, mentioned := sets.New[string](), sets.New[string]()
	for _, slice := range snapshot.All[*resourceapi.ResourceSlice](q.saved) {
		if ptr.Deref(slice.Spec.NodeName, node.Name) != node.Name {
			continue
		}
		for _, device := range slice.Spec.Devices {
			for name, value := range device.Attributes {
				all.Insert(string(name))
				if words.Has(strings.ToLower(path.Base(string(name)))) {
					mentioned.Insert(fmt.Sprintf("%s = %s", name, valueOf(value)))
				}
			}
		}
	}
	if len(mentioned) == 0 {
		return "the node's devices have the attributes " + strings.Join(sets.List(all), ", ")
	}
	const most = 8
	return "the node's devices have " + strings.Join(sets.List(mentioned)[:min(len(mentioned), most)], ", ")
}

func valueOf(attribute resourceapi.DeviceAttribute) string {
	switch {
	case attribute.IntValue != nil:
		return fmt.Sprint(*attribute.IntValue)
	case attribute.BoolValue != nil:
		return fmt.Sprint(*attribute.BoolValue)
	}
	return fmt.Sprintf("%q", ptr.Deref(cmp.Or(attribute.StringValue, attribute.VersionValue), ""))
}
