// Package recorder records every write to a sandbox's API objects, for package audit.
//
// It watches the objects in etcd. A watch through the API server covers one kind, and loses events when
// the server restarts. This one has no gaps and orders all kinds by resourceVersion, so every prefix of
// the recording is a state that the cluster was in.
package recorder

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/pkg/apis/v1alpha1"
)

const keyPrefix = "/registry/"

// decoders is keyed by the path under which etcd stores a resource.
var decoders = map[string]func([]byte) (metav1.Object, error){
	"minions/":                       decodeBuiltIn,
	"pods/":                          decodeBuiltIn,
	"events/":                        decodeBuiltIn,
	"deviceclasses/":                 decodeBuiltIn,
	"resourceslices/":                decodeBuiltIn,
	"resourceclaims/":                decodeBuiltIn,
	"scheduling.x-k8s.io/podgroups/": decodeCustom[audit.PodGroup],
	"gpusched.io/spreadpolicies/":    decodeCustom[v1alpha1.SpreadPolicy],
}

// Recorder is safe for concurrent use. The objects that it returns are shared and read-only.
type Recorder struct {
	client *clientv3.Client

	mutex    sync.Mutex
	changes  []audit.Change
	state    audit.State
	revision int64
	err      error
	// updated is closed and replaced after each watch response.
	updated chan struct{}
}

// Start records from the first revision until ctx ends. It must precede the first compaction, which the
// API server runs after five minutes.
func Start(ctx context.Context, etcdURL string) (*Recorder, error) {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{etcdURL}, Context: ctx})
	if err != nil {
		return nil, err
	}
	r := &Recorder{client: client, updated: make(chan struct{})}
	go func() {
		// Without a key prefix every revision has an event, which lets Sync compare revisions.
		for response := range client.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(1), clientv3.WithPrevKV()) {
			r.record(response.Events, response.Err())
		}
		r.record(nil, errors.Join(errors.New("the etcd watch ended"), client.Close()))
	}()
	return r, nil
}

func (r *Recorder) record(events []*clientv3.Event, err error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.err = errors.Join(r.err, err)
	for _, event := range events {
		r.revision = event.Kv.ModRevision
		change, err := decodeEvent(event)
		if err != nil {
			r.err = errors.Join(r.err, fmt.Errorf("decode %s: %w", event.Kv.Key, err))
		} else if change.Object != nil {
			r.changes = append(r.changes, change)
			r.state.Apply(change)
		}
	}
	close(r.updated)
	r.updated = make(chan struct{})
}

// Sync waits until every write that committed before the call is recorded.
func (r *Recorder) Sync(ctx context.Context) error {
	response, err := r.client.Get(ctx, keyPrefix, clientv3.WithCountOnly())
	if err != nil {
		return err
	}
	return r.waitUntil(ctx, func() bool { return r.revision >= response.Header.Revision })
}

// WaitForChange waits for a change that is recorded after the call and that satisfies matches.
func (r *Recorder) WaitForChange(ctx context.Context, matches func(audit.Change) bool) error {
	nextIndex := len(r.Changes())
	return r.waitUntil(ctx, func() bool {
		unseen := r.changes[nextIndex:]
		nextIndex = len(r.changes)
		return slices.ContainsFunc(unseen, matches)
	})
}

// waitUntil calls condition with the mutex held.
func (r *Recorder) waitUntil(ctx context.Context, condition func() bool) error {
	for {
		r.mutex.Lock()
		isMet, updated, err := condition(), r.updated, r.err
		r.mutex.Unlock()
		if isMet || err != nil {
			return err
		}
		select {
		case <-updated:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Changes returns the recorded changes, in the order of their revisions.
func (r *Recorder) Changes() []audit.Change {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return slices.Clip(r.changes)
}

// State returns the objects at the last recorded revision.
func (r *Recorder) State() audit.State {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.state
}

// decodeEvent leaves Object nil for a resource that is not recorded.
func decodeEvent(event *clientv3.Event) (change audit.Change, err error) {
	change.Timestamp = audit.Timestamp{Revision: event.Kv.ModRevision, Time: time.Now()}
	stored := event.Kv
	if change.Deleted = event.Type == clientv3.EventTypeDelete; change.Deleted {
		if stored = event.PrevKv; stored == nil {
			return change, errors.New("the deleted value was compacted")
		}
	}
	for resourcePath, decode := range decoders {
		if strings.HasPrefix(string(stored.Key), keyPrefix+resourcePath) {
			change.Object, err = decode(stored.Value)
		}
	}
	return change, err
}

func decodeBuiltIn(value []byte) (metav1.Object, error) {
	object, _, err := scheme.Codecs.UniversalDeserializer().Decode(value, nil, nil)
	if err != nil {
		return nil, err
	}
	return object.(metav1.Object), nil
}

func decodeCustom[T any](value []byte) (metav1.Object, error) {
	object := new(T)
	return any(object).(metav1.Object), json.Unmarshal(value, object)
}
