package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"gpusched.io/gpusched/internal/sandbox"
)

const patience = 5 * time.Minute

// withScheduler calls measure the moment that a new scheduler begins to schedule.
func (b *bench) withScheduler(ctx context.Context, start func(...string) (*sandbox.Process, error), measure func(*sandbox.Process) error) error {
	scheduler, err := start()
	if err != nil {
		return err
	}
	err = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
		if output := scheduler.Log(); !strings.Contains(output, "Found the API server") && strings.Contains(output, "Starting Kubernetes Scheduler") {
			// kube-scheduler is ready once its caches have synced.
			return true, scheduler.WaitReady(ctx)
		}
		return strings.Contains(scheduler.Log(), "Caught up with the cluster"), nil
	})
	if err == nil {
		err = measure(scheduler)
	}
	return errors.Join(err, scheduler.Kill())
}

// await returns once every pod of the batch has reached a state.
func (b *bench) await(ctx context.Context, w batch, reached func(*v1.Pod) bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	pods := cache.NewFilteredListWatchFromClient(b.Client.CoreV1().RESTClient(), "pods", namespace, func(options *metav1.ListOptions) {
		options.LabelSelector = batchLabel + "=" + w.name
	})
	done := sets.New[string]()
	_, err := watchtools.UntilWithSync(ctx, pods, &v1.Pod{}, nil, func(event watch.Event) (bool, error) {
		if pod := event.Object.(*v1.Pod); reached(pod) {
			done.Insert(pod.Name)
		}
		return len(done) == w.size, nil
	})
	if err != nil {
		return fmt.Errorf("%d of the %d pods of batch %s are through: %w", len(done), w.size, w.name, err)
	}
	return nil
}

var attemptTotals = regexp.MustCompile(`(?m)^scheduler_scheduling_algorithm_duration_seconds_sum (\S+)\nscheduler_scheduling_algorithm_duration_seconds_count (\S+)$`)

func meanAttempt(ctx context.Context, scheduler *sandbox.Process) (time.Duration, error) {
	metrics, err := scheduler.Get(ctx, "/metrics")
	totals := attemptTotals.FindSubmatch(metrics)
	if totals == nil {
		return 0, errors.Join(errors.New("the scheduler reports no attempts"), err)
	}
	seconds, sumErr := strconv.ParseFloat(string(totals[1]), 64)
	attempts, countErr := strconv.ParseFloat(string(totals[2]), 64)
	return time.Duration(seconds / attempts * float64(time.Second)), errors.Join(sumErr, countErr)
}

// profile records the next ten seconds, if asked to. The result waits until they are saved.
func (b *bench) profile(ctx context.Context, scheduler *sandbox.Process, name string) (await func()) {
	var saving sync.WaitGroup
	if b.profileDir != "" {
		saving.Go(func() {
			data, err := scheduler.Get(ctx, "/debug/pprof/profile?seconds=10")
			if err == nil {
				err = os.WriteFile(filepath.Join(b.profileDir, name+".pprof"), data, 0o600)
			}
			if err != nil {
				log.Printf("no profile of %s: %v", name, err)
			}
		})
	}
	return saving.Wait
}
