package ledger

import (
	"maps"
	"slices"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
	"gpusched.io/gpusched/pkg/spread"
)

// MaxListedTargets bounds status.targets. With a target for each node, a full list would make every write large.
const MaxListedTargets = 100

// Report is the state of one policy. It must not be changed.
type Report struct {
	// Object is the policy as it was last set, status included.
	Object *v1alpha1.SpreadPolicy
	Policy *spread.Policy
	// Targets adds up all workloads. It has at most MaxListedTargets of those with no share and no pod.
	Targets []v1alpha1.TargetStatus
	// TargetCount includes the targets that Targets leaves out.
	TargetCount int
	// CordonedTargets names the named targets whose nodes are all cordoned or not ready.
	CordonedTargets []string
	// Drift has an empty Reason if the pods are divided as the policy says.
	Drift Drift
	// Beats and YieldsTo name the policies that select some of the same pods.
	Beats, YieldsTo []string
}

// Reports describes every policy.
func (l *Ledger) Reports() []Report {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	var reports []Report
	for _, policies := range l.policies {
		for _, p := range policies {
			if l.regroup(p); !p.reported {
				p.report, p.reported = l.report(p), true
			}
			report := p.report
			report.Object, report.Drift = p.latest, l.findDrift(p)
			for target, t := range p.Targets {
				if l.inventory.IsCordoned(p.targets, target) {
					report.CordonedTargets = append(report.CordonedTargets, t.Name)
				}
			}
			reports = append(reports, report)
		}
	}
	return reports
}

func (l *Ledger) report(p *policy) Report {
	report := Report{Policy: p.Policy, Targets: make([]v1alpha1.TargetStatus, len(p.targets.Names))}
	for target, name := range p.targets.Names {
		report.Targets[target] = v1alpha1.TargetStatus{Name: name, Nodes: int32(p.targets.Size(target))}
	}
	p.shortfalls = nil
	for r := range p.revisions() {
		p.shortfalls = append(p.shortfalls, r.addTo(report.Targets)...)
	}
	unusedCount := 0
	report.TargetCount = len(report.Targets)
	// The copy frees the memory of the deleted entries.
	report.Targets = slices.Clone(slices.DeleteFunc(report.Targets, func(t v1alpha1.TargetStatus) bool {
		if t.Wanted+t.Placed == 0 {
			unusedCount++
		}
		return t.Wanted+t.Placed == 0 && unusedCount > MaxListedTargets
	}))
	for _, name := range slices.Sorted(maps.Keys(p.rivals)) {
		if p.Compare(l.policyNamed(p.Namespace, name).Policy) < 0 {
			report.Beats = append(report.Beats, name)
		} else {
			report.YieldsTo = append(report.YieldsTo, name)
		}
	}
	return report
}

// addTo returns the targets on which the revision has fewer bound replicas than its share.
func (r *revision) addTo(targets []v1alpha1.TargetStatus) (shortfalls []shortfall) {
	replicaCount, placed := r.countListedReplicas()
	division, shares, unassignedCount := r.policy.Division(), slices.Clone(r.standing()), int64(replicaCount)
	for target := range shares {
		// Webster has one answer for each total. Aggregated builds on what is placed.
		if division == spread.Webster || r.policy.IsDrained(target) {
			shares[target].Held = 0
		}
		unassignedCount -= shares[target].Held
	}
	for target, share := range division.Grow(shares, max(unassignedCount, 0)) {
		targets[target].Wanted += int32(share.Held)
		targets[target].Placed += int32(placed[target])
		if missingCount := int(share.Held) - placed[target]; missingCount > 0 {
			shortfalls = append(shortfalls, shortfall{revision: r, target: target, missingCount: missingCount})
		}
	}
	r.hasShortfall = len(shortfalls) > 0
	return shortfalls
}

// countListedReplicas leaves out bookings. A group is placed once one of its pods is bound.
func (r *revision) countListedReplicas() (replicaCount int, placedByTarget map[int]int) {
	placedByTarget = map[int]int{}
	isGroupPlaced := map[string]bool{}
	for m := range r.members {
		if !m.active() || !m.listed {
			continue
		}
		isPlaced, isKnown := isGroupPlaced[m.replica.Group]
		if !isKnown {
			replicaCount++
		}
		if !isPlaced && m.pod.Spec.NodeName != "" && m.seat.Target != spread.NoTarget {
			placedByTarget[m.seat.Target]++
			isPlaced = true
		}
		if m.replica.Group != "" {
			isGroupPlaced[m.replica.Group] = isPlaced
		}
	}
	return replicaCount, placedByTarget
}
