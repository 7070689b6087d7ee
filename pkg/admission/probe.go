package admission

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

// A probe is the dry-run creation of an Event, a kind that every cluster serves. The API server sends it to the probe's
// webhook only if its label has the token of the registration in use.
const (
	probeLabel    = "gpusched.io/probe"
	probeInterval = 2 * time.Second
	// probeTimeout bounds one call of the webhook, and the wait for a stored registration to take effect.
	probeTimeout = 2 * time.Second
)

var errNotReached = errors.New("the API server does not reach the webhooks")

// IsTransient tells whether an error from Sync says nothing about the webhooks,
// because the API server was unavailable or another writer came first.
func IsTransient(err error) bool {
	status, isStatus := errors.AsType[*apierrors.StatusError](err)
	if !isStatus {
		return !errors.Is(err, errNotReached)
	}
	return slices.Contains([]int32{
		http.StatusConflict, http.StatusTooManyRequests,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
	}, status.Status().Code)
}

func (s *Server) newProbeWebhook() Webhook {
	return Webhook{
		Name: "probe", Rule: NewRule(registrationv1.Create, v1.GroupName, "events"), AnswersDuringTakeover: true,
		Review: func(_ context.Context, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
			s.lastProbeName.Store(&request.Name)
			return Allow()
		},
	}
}

func (s *Server) newProbeEntry(token string) Entry {
	entry := s.newEntry(s.newProbeWebhook())
	entry.ObjectSelector = &metav1.LabelSelector{MatchLabels: map[string]string{probeLabel: token}}
	entry.TimeoutSeconds = new(int32(probeTimeout / time.Second))
	return entry
}

// waitForProbe sends probes until one arrives. A registration takes effect some time after it is stored.
func (s *Server) waitForProbe(ctx context.Context, token string) error {
	event := &v1.Event{ObjectMeta: metav1.ObjectMeta{
		Name: "gpu-scheduler-probe-" + strings.ToLower(rand.Text()), Labels: map[string]string{probeLabel: token},
	}}
	options := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	deadline := time.Now().Add(probeTimeout)
	delay := wait.Backoff{Duration: 5 * time.Millisecond, Factor: 2, Steps: 8}.DelayFunc()
	return delay.Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		_, err := s.client.CoreV1().Events(metav1.NamespaceDefault).Create(ctx, event, options)
		switch arrived := s.lastProbeName.Load(); {
		case arrived != nil && *arrived == event.Name:
			return true, nil
		case err != nil:
			return false, fmt.Errorf("probe the webhooks with a dry-run Event: %w", err)
		case time.Now().After(deadline):
			return false, fmt.Errorf("%w at %s; check firewalls and network policies", errNotReached, s.endpoint.listenAddress())
		}
		return false, nil
	})
}
