package ledger

import (
	"iter"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/spread"
)

// policy is a SpreadPolicy with its counts. A target is known by its index in the partition.
type policy struct {
	*spread.Policy
	// latest differs from the compiled object only outside its spec.
	latest       *v1alpha1.SpreadPolicy
	partitionKey string
	targets      *inventory.Partition
	workloads    map[spread.Workload]*workload
	// expected counts by target the pods that have a seat but take no room yet, and likely counts them by node.
	expected map[int]int
	likely   map[string]int
	// groups has the groups of every revision.
	groups   sets.Set[*group]
	departed sets.Set[*member]
	// rivals counts the pods shared with each other policy.
	rivals     map[string]int
	rejections map[spread.Workload]*rejection
	// foreignCount counts the selected pods of other schedulers, and foreignDeviceCount those that request devices.
	foreignCount, foreignDeviceCount int
	// report and shortfalls hold while reported is true.
	report     Report
	shortfalls []shortfall
	reported   bool
}

type workload struct {
	revisions map[spread.Revision]*revision
	// present counts by target the pods that take room, of every revision and terminating ones too.
	present map[int]int
}

// regroup sorts the nodes into targets again if any has moved, and then recounts.
func (l *Ledger) regroup(p *policy) {
	targets := l.partitions[p.partitionKey]
	if targets == nil || l.inventory.Outdated(targets) {
		var names []string
		for _, t := range p.Targets {
			names = append(names, t.Name)
		}
		targets = l.inventory.Partition(names, p.TargetOf)
		l.partitions[p.partitionKey] = targets
	}
	if targets == p.targets {
		return
	}
	oldTargets, oldWorkloads := p.targets, p.workloads
	p.targets, p.workloads, p.groups = targets, map[spread.Workload]*workload{}, sets.New[*group]()
	p.expected, p.likely, p.reported = map[int]int{}, map[string]int{}, false
	for name, w := range oldWorkloads {
		for key, old := range w.revisions {
			r := p.revision(name, key)
			for target, share := range old.shares {
				if now := p.targets.Named(oldTargets.Names[target]); now != spread.NoTarget {
					r.shares[now].Weight = share.Weight
				}
			}
			r.weighed = old.weighed
			for m := range old.members {
				p.admit(m)
			}
		}
	}
	l.waiting.noteChange()
}

func (p *policy) revisionOf(pod *v1.Pod) *revision {
	replica := p.GetReplica(pod)
	return p.revision(replica.Workload, replica.Revision)
}

func (p *policy) revision(name spread.Workload, key spread.Revision) *revision {
	w := p.workloads[name]
	if w == nil {
		w = &workload{revisions: map[spread.Revision]*revision{}, present: map[int]int{}}
		p.workloads[name] = w
	}
	if r := w.revisions[key]; r != nil {
		return r
	}
	r := &revision{
		policy: p, workload: w, members: sets.New[*member](), bookings: sets.New[*member](), groups: map[string]*group{},
		shares: make([]spread.Share, len(p.targets.Names)), isFull: make([]bool, len(p.targets.Names)),
		taken: map[int][]bool{}, unplaced: map[int]int{}, blocked: map[int]int{},
	}
	for target, targetName := range p.targets.Names {
		r.shares[target] = spread.Share{Weight: 1, Tie: p.Tie(name, targetName)}
		if target < len(p.Targets) {
			r.shares[target].Weight = p.Targets[target].Weight
		}
	}
	// These controllers pay no heed to deletion costs.
	r.costs.ignored = slices.Contains([]string{"StatefulSet", "Job", "LeaderWorkerSet", "PodGroup"}, name.Kind)
	w.revisions[key] = r
	return r
}

func (p *policy) revisions() iter.Seq[*revision] {
	return func(yield func(*revision) bool) {
		for _, w := range p.workloads {
			for _, r := range w.revisions {
				if !yield(r) {
					return
				}
			}
		}
	}
}

func (p *policy) forgetEmptyRevisions() {
	for name, w := range p.workloads {
		for key, r := range w.revisions {
			if len(r.members) == 0 {
				delete(w.revisions, key)
			}
		}
		if len(w.revisions) == 0 {
			delete(p.workloads, name)
		}
	}
}

// pinnedTarget is the target that a pod was tailored for, if the policy still has it.
func (p *policy) pinnedTarget(pod *v1.Pod) int {
	if target, isPinned := p.GetPinnedTarget(pod); isPinned {
		return p.targets.Named(target)
	}
	return spread.NoTarget
}

func (p *policy) targetOf(m *member) int {
	if node := m.node(); node != "" {
		return p.targets.GroupOf(node)
	}
	if target := p.pinnedTarget(m.pod); target != spread.NoTarget {
		return target
	}
	return p.targets.GroupOf(m.favoured)
}

// admit gives a member the slot that it had, or else its target's lowest free one.
func (p *policy) admit(m *member) {
	m.replica = p.GetReplica(m.pod)
	r, target := p.revision(m.replica.Workload, m.replica.Revision), p.targetOf(m)
	m.revision = r
	r.members.Insert(m)
	if m.departed {
		p.departed.Insert(m)
	}
	if target != spread.NoTarget && m.active() && m.replica.Group == "" {
		taken := r.taken[target]
		if target != m.seat.Target || m.seat.Slot >= len(taken) || taken[m.seat.Slot] {
			if m.seat.Slot = slices.Index(taken, false); m.seat.Slot < 0 {
				m.seat.Slot, r.taken[target] = len(taken), append(taken, false)
			}
		}
	}
	m.seat.Target = target
	p.count(m, +1)
}

func (p *policy) dismiss(m *member) {
	p.count(m, -1)
	m.revision.members.Delete(m)
	p.departed.Delete(m)
}

func (p *policy) count(m *member, sign int) {
	r, target := m.revision, m.seat.Target
	p.reported, r.costs.changed = false, true
	if target != spread.NoTarget && m.node() != "" {
		add(r.workload.present, target, sign)
	}
	if !m.active() {
		return
	}
	if r.bookings.Delete(m); sign > 0 && !m.bookedAt.IsZero() {
		r.bookings.Insert(m)
	}
	// An unschedulable pod has had its chance at the room that there is. A group's members also wait for each other.
	if target != spread.NoTarget && m.node() == "" &&
		(m.replica.Group != "" || m.favoured != "" || getUnschedulableSince(m.pod).IsZero()) {
		add(p.expected, target, sign)
		add(p.likely, m.likely, sign)
	}
	if m.replica.Group != "" {
		r.countGroupMember(m, sign)
	} else {
		r.countPod(m, sign)
	}
}

// sweep forgets the departed pods whose room is free.
func (l *Ledger) sweep(p *policy) {
	for m := range p.departed {
		if !l.inventory.Occupies(m.pod) {
			l.drop(m)
		}
	}
}
