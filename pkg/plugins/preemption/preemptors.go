package preemption

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/disruption"
	"gpusched.io/gpusched/pkg/placement"
)

// preemptor is a pending pod for which pods were evicted.
type preemptor struct {
	pod   *v1.Pod
	round *disruption.Round
	// retryAt, unless zero, is when its backoff ends and it must be activated.
	retryAt time.Time
}

func describePod(pod *v1.Pod) string { return "pod " + klog.KObj(pod).String() }

func (p *Plugin) evictVictims(pod *v1.Pod, plan *placement.Plan) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	var previous *disruption.Round
	if known := p.preemptors[pod.UID]; known != nil {
		previous = known.round
	}
	// After a failure the nomination is blocked, and watchNominees activates the pod.
	beneficiary, ignoreResult := disruption.Beneficiary{Name: describePod(pod), Pod: pod}, func(error) {}
	p.preemptors[pod.UID] = &preemptor{pod: pod, round: p.executor.Preempt(p.lifetime, beneficiary, plan, previous, ignoreResult)}
}

// checkBackoff returns why the pod may not evict again yet, or an empty string if it may.
func (p *Plugin) checkBackoff(ctx context.Context, pod *v1.Pod) (explanation string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if known := p.preemptors[pod.UID]; known != nil {
		known.retryAt, explanation = p.executor.CheckBackoff(ctx, known.round)
	}
	return explanation
}

// reconcilePreemptors deletes the preemptors that are no longer pending, and returns those whose backoff has ended.
func (p *Plugin) reconcilePreemptors() (due []*v1.Pod) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for uid, known := range p.preemptors {
		pod, err := p.pods.Pods(known.pod.Namespace).Get(known.pod.Name)
		if err != nil || pod.UID != uid || pod.Spec.NodeName != "" {
			delete(p.preemptors, uid)
		} else if !known.retryAt.IsZero() && time.Now().After(known.retryAt) {
			known.retryAt, due = time.Time{}, append(due, pod)
		}
	}
	return due
}
