package chaos

import (
	"context"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/sandbox"
)

// maxAPIServerLatency is the latency above which the API server counts as stopped.
const maxAPIServerLatency = 2 * time.Second

// outageLog is safe for concurrent use.
type outageLog struct {
	mutex     sync.Mutex
	intervals []audit.Interval
}

// begin records an outage from start until the returned function is called.
func (l *outageLog) begin(start time.Time) (end func()) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	index := len(l.intervals)
	l.intervals = append(l.intervals, audit.Interval{Start: start, End: start.Add(time.Hour)})
	return func() {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		l.intervals[index].End = time.Now()
	}
}

func (l *outageLog) list() []audit.Interval {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return slices.Clone(l.intervals)
}

func (l *outageLog) hasOutageSince(start time.Time) bool {
	return slices.ContainsFunc(l.list(), func(outage audit.Interval) bool { return outage.End.After(start) })
}

// monitorAPIServer records an outage whenever the test's own request times out. On an overloaded machine the
// API server stalls for seconds, and a leader that then loses its lease is not at fault.
func (e *environment) monitorAPIServer(ctx context.Context) {
	for ; ctx.Err() == nil; sleepFor(ctx, retryPeriod) {
		start := time.Now()
		requestCtx, cancel := context.WithTimeout(ctx, maxAPIServerLatency)
		_, err := e.Client.CoordinationV1().Leases(sandbox.InstallNamespace).
			Get(requestCtx, sandbox.InstallName, metav1.GetOptions{})
		if err != nil && requestCtx.Err() != nil && ctx.Err() == nil {
			e.logAction("the API server did not respond within %s", maxAPIServerLatency)
			e.outages.begin(start)()
			e.apiServerOutages.begin(start)()
		}
		cancel()
	}
}
