package scheduler

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	v1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/tools/record/util"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/profile"
)

const (
	// maxEventDelay is how long an event gives way to pods that are being bound.
	maxEventDelay = 10 * time.Second
	// eventsInFlight keeps up with the pods even in a burst that never ends.
	eventsInFlight = 16
)

// patientSink writes events when the API server is not busy with our pods. In a burst, they would be a quarter of the writes.
type patientSink struct {
	events.EventSink
	busy  func() bool
	turns chan struct{}
}

func (a *assembly) recordEvents(ctx context.Context) (profile.RecorderFactory, error) {
	// A client of its own, so that events do not count against the rate limit of bindings.
	client, err := kubernetes.NewForConfig(a.config.KubeConfig)
	if err != nil {
		return nil, err
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	sink := &patientSink{EventSink: &events.EventSinkImpl{Interface: client.EventsV1()}, busy: a.fleet.Writer.Busy, turns: make(chan struct{}, eventsInFlight)}
	broadcaster := events.NewBroadcaster(sink)
	recorders := func(name string) events.EventRecorderLogger {
		return recorder{broadcaster.NewRecorder(scheme.Scheme, name), func(event *eventsv1.Event) {
			event.ReportingController, event.ReportingInstance = name, name+"-"+host
			go sink.send(ctx, event)
		}}
	}
	return recorders, broadcaster.StartRecordingToSinkWithContext(ctx)
}

// Create is called from a goroutine per event.
func (s *patientSink) Create(ctx context.Context, event *eventsv1.Event) (*eventsv1.Event, error) {
	deadline := time.Now().Add(maxEventDelay)
	s.turns <- struct{}{}
	defer func() { <-s.turns }()
	for s.busy() && time.Now().Before(deadline) {
		time.Sleep(50 * time.Millisecond)
	}
	return s.EventSink.Create(ctx, event)
}

// send tries again only if the API server gave no answer.
func (s *patientSink) send(ctx context.Context, event *eventsv1.Event) {
	unanswered := func(err error) bool { return ctx.Err() == nil && !errors.As(err, new(*apierrors.StatusError)) }
	err := retry.OnError(wait.Backoff{Duration: time.Second, Factor: 2, Steps: 6}, unanswered, func() error {
		_, err := s.Create(ctx, event)
		return err
	})
	if err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Could not write an event", "event", klog.KObj(event))
	}
}

// recorder sends the event of a binding past the broadcaster. That keeps each
// event for up to twelve minutes to count its repeats, and a binding has none.
type recorder struct {
	events.EventRecorderLogger
	sendOnce func(*eventsv1.Event)
}

func (r recorder) WithLogger(logger klog.Logger) events.EventRecorderLogger {
	return recorder{r.EventRecorderLogger.WithLogger(logger), r.sendOnce}
}

func (r recorder) Eventf(regarding, related runtime.Object, kind, reason, action, note string, args ...any) {
	// Upstream passes a refusal as the format, and ours quote selectors, which may contain a percent sign.
	if len(args) == 0 {
		note, args = "%s", []any{note}
	}
	pod, isPod := regarding.(*v1.Pod)
	if !isPod || reason != "Scheduled" {
		r.EventRecorderLogger.Eventf(regarding, related, kind, reason, action, note, args...)
		return
	}
	now := metav1.NowMicro()
	r.sendOnce(&eventsv1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: util.GenerateEventName(pod.Name, now.UnixNano())},
		Regarding:  v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion},
		EventTime:  now, Type: kind, Reason: reason, Action: action, Note: fmt.Sprintf(note, args...),
	})
}
