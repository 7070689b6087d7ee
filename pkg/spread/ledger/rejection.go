package ledger

import (
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"

	"gpusched.io/gpusched/pkg/spread"
)

const (
	// rejectionLifetime exceeds the longest interval at which a ReplicaSet retries.
	rejectionLifetime = 20 * time.Minute
	// rejectionSpillDelay is how long a target's pods must have been rejected before another target is tried.
	rejectionSpillDelay = 30 * time.Second
)

// rejection is a sequence of rejected creations of one workload's pods.
type rejection struct {
	// pod is the latest of them.
	pod *v1.Pod
	// target is spread.NoTarget if the pods are rejected whichever target they get.
	target int
	// message is empty unless the webhook itself rejected the pod.
	message     string
	first, last time.Time
}

// recordRejection keeps target only under overriders. Without them, nothing that is validated depends on it.
func (p *policy) recordRejection(pod *v1.Pod, target int, message string, at time.Time) {
	workload := p.GetReplica(pod).Workload
	r := p.rejections[workload]
	if r == nil {
		r = &rejection{target: target, first: at}
		p.rejections[workload] = r
	}
	if r.target != target || !p.Overrides() {
		r.target = spread.NoTarget
	}
	r.pod, r.message, r.last = pod, message, at
}

// clearRejection is called for a booking whose pod was created.
func (p *policy) clearRejection(booking *member) {
	workload := booking.replica.Workload
	if r := p.rejections[workload]; r != nil && (r.target == spread.NoTarget || r.target == booking.seat.Target) {
		delete(p.rejections, workload)
	}
}

func (p *policy) expireRejections(now time.Time) {
	maps.DeleteFunc(p.rejections, func(_ spread.Workload, r *rejection) bool { return now.Sub(r.last) > rejectionLifetime })
}

// findRejectingTarget returns a target whose pods alone have been rejected for a while, or spread.NoTarget.
func (p *policy) findRejectingTarget(workload spread.Workload) int {
	if r := p.rejections[workload]; r != nil && r.last.Sub(r.first) >= rejectionSpillDelay {
		return r.target
	}
	return spread.NoTarget
}
