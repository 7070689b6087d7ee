package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
)

func isBound(pod *v1.Pod) bool     { return pod.Spec.NodeName != "" }
func isRefused(pod *v1.Pod) bool   { return len(pod.Status.Conditions) > 0 }
func isNominated(pod *v1.Pod) bool { return pod.Status.NominatedNodeName != "" }

// largeGang times queued pods from the moment that a new scheduler has caught up.
func (b *bench) largeGang(ctx context.Context) (c comparison, err error) {
	c = comparison{what: fmt.Sprintf("a gang of %d, against unrelated pods", b.pods), unit: "pods/s", goal: "0.70 or more"}
	drain := func(w batch) (rate float64, err error) {
		err = b.withScheduler(ctx, b.StartScheduler, func(scheduler *sandbox.Process) (err error) {
			rate, err = b.rate(ctx, scheduler, w, func() error { return nil })
			return err
		})
		return rate, err
	}
	unrelated, gang := batch{name: "unrelated", size: b.pods, gpus: 1}, batch{name: "member", size: b.pods, gpus: 1, gang: "large"}
	if err := b.add(ctx, unrelated); err != nil {
		return c, err
	}
	if c.baseline, err = drain(unrelated); err != nil {
		return c, err
	}
	if err := b.addGang(ctx, gang, ""); err != nil {
		return c, err
	}
	c.measured, err = drain(gang)
	return c, err
}

// waitingGangs has one pod leave for each that comes, so that the gangs always have cause to look again.
func (b *bench) waitingGangs(ctx context.Context) (c comparison, err error) {
	c = comparison{what: fmt.Sprintf("pods beside %d waiting gangs, against none", b.gangs), unit: "pods/s", goal: "over 0.80"}
	err = b.withScheduler(ctx, b.StartScheduler, func(scheduler *sandbox.Process) (err error) {
		last := batch{name: "unrelated"}
		replace := func(name string) (float64, error) {
			old, next := last, batch{name: name, size: b.pods, gpus: 1}
			last = next
			if err := b.addClaims(ctx, next); err != nil {
				return 0, err
			}
			return b.rate(ctx, scheduler, next, func() error {
				return times(ctx, next.size, func(ctx context.Context, i int) error {
					return errors.Join(b.Client.CoreV1().Pods(namespace).Delete(ctx, old.podName(i), *metav1.NewDeleteOptions(0)), b.addPod(ctx, next, i))
				})
			})
		}
		if c.baseline, err = replace("alone"); err != nil {
			return err
		}
		if err := b.addHopelessGangs(ctx); err != nil {
			return err
		}
		c.measured, err = replace("beside-gangs")
		return err
	})
	return c, err
}

// addHopelessGangs adds gangs of ten shapes. Their members fit most nodes, but no rack has room for all of one gang.
func (b *bench) addHopelessGangs(ctx context.Context) error {
	const members = 2 * nodesPerRack
	for i := range b.gangs {
		w := batch{name: "hopeless", size: members, gpus: 4, gang: fmt.Sprintf("g%03d", i), options: []fleet.PodOption{fleet.WithResource(v1.ResourceCPU, 1+i%10)}}
		if err := b.addGang(ctx, w, "gpusched.io/required-topology: rack"); err != nil {
			return err
		}
	}
	return b.await(ctx, batch{name: "hopeless", size: b.gangs * members}, isRefused)
}

// preemption compares a whole scheduling attempt: the refusal, and the choice of victims. With no kubelet the victims never go, so nothing else is attempted.
func (b *bench) preemption(ctx context.Context) (c comparison, err error) {
	c = comparison{what: "preempting for GPUs, against kube-scheduler for CPUs", unit: "ms", goal: "1.00 or less"}
	decide := func(start func(...string) (*sandbox.Process, error), w batch) (millis float64, err error) {
		w.size, w.options = b.preemptors, append(w.options, func(pod *v1.Pod) { pod.Spec.PriorityClassName = urgentClass })
		err = b.withScheduler(ctx, start, func(scheduler *sandbox.Process) error {
			defer b.profile(ctx, scheduler, w.name)()
			if err := b.add(ctx, w); err != nil {
				return err
			}
			if err := b.await(ctx, w, isNominated); err != nil {
				return err
			}
			mean, err := meanAttempt(ctx, scheduler)
			millis = float64(mean) / float64(time.Millisecond)
			return err
		})
		return millis, errors.Join(err, b.Client.CoreV1().Pods(namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: batchLabel + "=" + w.name}))
	}
	if c.measured, err = decide(b.StartScheduler, batch{name: "wants-gpus", gpus: 8}); err != nil {
		return c, err
	}
	c.baseline, err = decide(b.StartStockScheduler, batch{name: "wants-cpus", options: []fleet.PodOption{
		fleet.WithScheduler(v1.DefaultSchedulerName), fleet.WithResource(v1.ResourceCPU, residentCores+1),
	}})
	return c, err
}

func (b *bench) rate(ctx context.Context, scheduler *sandbox.Process, w batch, submit func() error) (float64, error) {
	defer b.profile(ctx, scheduler, w.name)()
	start := time.Now()
	if err := submit(); err != nil {
		return 0, err
	}
	err := b.await(ctx, w, isBound)
	return float64(w.size) / time.Since(start).Seconds(), err
}
