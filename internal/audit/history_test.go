package audit_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/pkg/apis/v1alpha1"
)

// historyBuilder starts with device-plugin nodes a and b of 4 GPUs each, in racks of the same names.
type historyBuilder struct {
	audit.History
	now  time.Time
	pods map[string]*v1.Pod
}

// historyCase expects an error that contains want, or none if want is empty.
type historyCase struct {
	build func(b *historyBuilder)
	want  string
}

func runHistoryCases(t *testing.T, check func(audit.History) error, cases map[string]historyCase) {
	t.Helper()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			b := &historyBuilder{now: time.Unix(0, 0), pods: map[string]*v1.Pod{}}
			b.SchedulerName, b.DeleteRequests = fleet.SchedulerName, map[string][]audit.DeleteRequest{}
			for _, class := range fleet.Classes() {
				b.write(class)
			}
			for _, rack := range []string{"a", "b"} {
				b.addMachine(fleet.DevicePlugin(rack, fleet.NVIDIAResource, 4, map[string]string{"rack": rack}))
			}
			c.build(b)
			err := check(b.History)
			if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func (b *historyBuilder) write(object metav1.Object) {
	timestamp := audit.Timestamp{Revision: int64(len(b.Changes) + 1), Time: b.now}
	b.Changes = append(b.Changes, audit.Change{Timestamp: timestamp, Object: object})
}

func (b *historyBuilder) advanceOneMinute() { b.now = b.now.Add(time.Minute) }

func (b *historyBuilder) addOutage() {
	b.Outages = append(b.Outages, audit.Interval{Start: b.now, End: b.now.Add(time.Second)})
}

func (b *historyBuilder) addMachine(machine fleet.Machine) {
	b.write(machine.Node)
	for _, slice := range machine.Slices {
		b.write(slice)
	}
}

func (b *historyBuilder) createPod(name string, options ...fleet.PodOption) {
	b.pods[name] = fleet.Pod(name, options...)
	b.write(b.pods[name])
}

func (b *historyBuilder) updatePod(name string, update func(*v1.Pod)) {
	b.pods[name] = b.pods[name].DeepCopy()
	update(b.pods[name])
	b.write(b.pods[name])
}

// bindPods binds the pods to node a.
func (b *historyBuilder) bindPods(names ...string) {
	for _, name := range names {
		b.updatePod(name, fleet.OnNode("a"))
	}
}

// createGang creates PodGroup g, and pods g-0 onwards.
func (b *historyBuilder) createGang(minMember, podCount int, options ...fleet.PodOption) *audit.PodGroup {
	const name = "g"
	group := &audit.PodGroup{Spec: audit.PodGroupSpec{MinMember: minMember}}
	group.Namespace, group.Name = metav1.NamespaceDefault, name
	b.write(group)
	for i := range podCount {
		b.createPod(fmt.Sprint(name, "-", i), append(options, withGang(name))...)
	}
	return group
}

func (b *historyBuilder) deletePod(name string, fromScheduler bool) {
	podKey, request := "default/"+name, audit.DeleteRequest{Time: b.now, FromScheduler: fromScheduler}
	b.DeleteRequests[podKey] = append(b.DeleteRequests[podKey], request)
	b.updatePod(name, func(pod *v1.Pod) { pod.DeletionTimestamp = &metav1.Time{Time: b.now} })
	b.write(b.pods[name])
	b.Changes[len(b.Changes)-1].Deleted = true
}

func (b *historyBuilder) evictPods(reason, message string, names ...string) {
	for _, name := range names {
		b.updatePod(name, func(pod *v1.Pod) {
			pod.Status.Conditions = []v1.PodCondition{
				{Type: v1.DisruptionTarget, Status: v1.ConditionTrue, Reason: reason, Message: message},
			}
		})
		b.deletePod(name, true)
	}
}

// writeClaim allocates the claim to the pod of the same name, unless device is empty.
func (b *historyBuilder) writeClaim(name string, part fleet.Part, pool, device string) {
	claim := fleet.Claim(name, part)
	if device != "" {
		claim.Status.Allocation = &resourceapi.AllocationResult{}
		claim.Status.Allocation.Devices.Results = []result{{Driver: fleet.NVIDIADriver, Pool: pool, Device: device}}
		claim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{
			{Resource: "pods", Name: name, UID: fleet.Pod(name).UID},
		}
	}
	b.write(claim)
}

func (b *historyBuilder) createSpreadPolicy(mode v1alpha1.WhenUnsatisfiable, weightByRack map[string]int32) {
	policy := &v1alpha1.SpreadPolicy{Spec: v1alpha1.SpreadPolicySpec{WhenUnsatisfiable: mode}}
	policy.Namespace, policy.Name = metav1.NamespaceDefault, "policy"
	policy.Spec.Selector.MatchExpressions = []v1alpha1.Requirement{
		{Key: "other", Operator: metav1.LabelSelectorOpDoesNotExist},
	}
	for rack, weight := range weightByRack {
		selector := v1alpha1.Selector{MatchLabels: map[string]v1alpha1.LabelValue{"rack": v1alpha1.LabelValue(rack)}}
		target := v1alpha1.Target{Name: rack, Weight: &weight, NodeSelector: selector}
		policy.Spec.Targets = append(policy.Spec.Targets, target)
	}
	b.write(policy)
}

// occupyGPUs binds a pod of priority 100 that no SpreadPolicy selects.
func (b *historyBuilder) occupyGPUs(nodeName string, count int) {
	b.createPod("on-"+nodeName, withGPUs(count), withPriority(100), fleet.OnNode(nodeName), func(pod *v1.Pod) {
		pod.Labels = map[string]string{"other": ""}
	})
}

func withGPUs(count int) fleet.PodOption { return fleet.WithResource(fleet.NVIDIAResource, count) }

func withPriority(priority int32) fleet.PodOption {
	return func(pod *v1.Pod) { pod.Spec.Priority = &priority }
}

func withGang(name string) fleet.PodOption {
	return func(pod *v1.Pod) { pod.Labels = map[string]string{audit.PodGroupLabel: name} }
}

func withPhase(phase v1.PodPhase) fleet.PodOption {
	return func(pod *v1.Pod) { pod.Status.Phase = phase }
}

func TestCheckEveryRevision(t *testing.T) {
	check := func(h audit.History) error {
		for _, check := range []func(audit.State) error{
			audit.State.Overdraft, audit.State.CheckNodeResources, audit.State.CheckBoundPods,
		} {
			if err := h.CheckEveryRevision(check); err != nil {
				return err
			}
		}
		return nil
	}
	runHistoryCases(t, check, map[string]historyCase{
		"device is reused": {build: func(b *historyBuilder) {
			b.writeClaim("first", fleet.GPUs(1), "dra", "gpu-0")
			b.writeClaim("first", fleet.GPUs(1), "", "")
			b.writeClaim("second", fleet.GPUs(1), "dra", "gpu-0")
		}},
		"allocations overlap for one revision": {want: "is held by", build: func(b *historyBuilder) {
			b.writeClaim("first", fleet.GPUs(1), "dra", "gpu-0")
			b.writeClaim("second", fleet.GPUs(1), "dra", "gpu-0")
			b.writeClaim("first", fleet.GPUs(1), "", "")
		}},
		"device-plugin GPUs of a finished pod are reused": {build: func(b *historyBuilder) {
			b.createPod("first", withGPUs(4), fleet.OnNode("a"), withPhase(v1.PodSucceeded))
			b.createPod("second", withGPUs(4), fleet.OnNode("a"))
		}},
		"device-plugin GPUs are overcommitted": {want: "5 of 4", build: func(b *historyBuilder) {
			b.createPod("first", withGPUs(4), fleet.OnNode("a"))
			b.createPod("second", withGPUs(1), fleet.OnNode("a"))
			b.deletePod("first", false)
		}},
		"running pod loses its allocation": {want: "is not allocated", build: func(b *historyBuilder) {
			b.writeClaim("pod", fleet.GPUs(1), "dra", "gpu-0")
			b.createPod("pod", fleet.WithClaim("pod"), fleet.OnNode("a"))
			b.writeClaim("pod", fleet.GPUs(1), "", "")
			b.writeClaim("pod", fleet.GPUs(1), "dra", "gpu-1")
		}},
	})
}

func TestCheckPartialGangs(t *testing.T) {
	runHistoryCases(t, audit.History.CheckPartialGangs, map[string]historyCase{
		"never started": {want: "never started", build: func(b *historyBuilder) {
			b.createGang(3, 3)
			b.bindPods("g-0", "g-1")
		}},
		"started and lost a member": {build: func(b *historyBuilder) {
			b.createGang(2, 2)
			b.bindPods("g-0", "g-1")
			b.deletePod("g-0", false)
		}},
		"restarted in part": {want: "never started", build: func(b *historyBuilder) {
			b.createGang(2, 4)
			b.bindPods("g-0", "g-1")
			b.deletePod("g-0", false)
			b.deletePod("g-1", false)
			b.advanceOneMinute()
			b.bindPods("g-2")
		}},
		"succeeded member counts": {build: func(b *historyBuilder) {
			b.createGang(2, 2)
			b.bindPods("g-0")
			b.updatePod("g-0", withPhase(v1.PodSucceeded))
			b.advanceOneMinute()
			b.bindPods("g-1")
		}},
		"only another scheduler's member is bound": {build: func(b *historyBuilder) {
			b.createGang(2, 1, fleet.WithScheduler(v1.DefaultSchedulerName), fleet.OnNode("a"))
		}},
	})
}
