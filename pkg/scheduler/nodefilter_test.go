package scheduler

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"gpusched.io/gpusched/pkg/spread/ledger"
)

func TestWaitForACycleEndsBeforeTheCallersDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sched := &scheduler.Scheduler{NextEntity: func(klog.Logger) (framework.QueuedEntityInfo, error) {
			return &framework.QueuedPodInfo{}, nil
		}}
		withFilter := shareFilters(sched)
		if _, err := sched.NextEntity(klog.Background()); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		isInTime := false
		withFilter(ctx, func(filter ledger.NodeFilter) { isInTime = filter == nil && ctx.Err() == nil })
		if !isInTime {
			t.Error("during a cycle, expected a call without a filter before the deadline")
		}
	})
}
