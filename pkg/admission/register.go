package admission

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ConfigurationName names both the validating and the mutating webhook configuration.
const ConfigurationName = "gpu-scheduler"

const (
	validatingResource = "validatingwebhookconfigurations"
	mutatingResource   = "mutatingwebhookconfigurations"

	// repairInterval is how soon a registration that something overwrote is written again.
	repairInterval        = 15 * time.Second
	defaultTimeoutSeconds = 5
	// aksOptOutLabel keeps AKS from adding namespace exclusions to a configuration.
	aksOptOutLabel = "admissions.enforcer/disabled"
)

// Entry is an element of either kind of configuration. Only a mutating one may set ReinvocationPolicy.
type Entry = registrationv1.MutatingWebhook

// NewRequiredEntry returns a copy of entry that fails closed.
func NewRequiredEntry(entry Entry) Entry {
	entry.Name, entry.FailurePolicy = "required-"+entry.Name, new(registrationv1.Fail)
	return entry
}

// NewRule matches one operation on resources of version v1 of a group.
func NewRule(operation registrationv1.OperationType, group string, resources ...string) registrationv1.RuleWithOperations {
	return registrationv1.RuleWithOperations{
		Operations: []registrationv1.OperationType{operation},
		Rule:       registrationv1.Rule{APIGroups: []string{group}, APIVersions: []string{"v1"}, Resources: resources},
	}
}

// registration is the content of both configurations, without the probe's entry.
type registration struct {
	mutating, validating []Entry
}

// syncState is what Sync remembers between calls.
type syncState struct {
	registration registration
	// token identifies the registration in a probe.
	token string
	// writtenAt and probedAt are zero after a failure.
	writtenAt, probedAt time.Time
}

// Sync writes the registration if it has changed, and returns nil only if a recent probe has shown that the
// API server uses it and reaches this replica. Call it about once a second, and never concurrently.
func (s *Server) Sync(ctx context.Context) error {
	s.secrets.rotateIfExposed()
	state := &s.state
	if expected := s.buildRegistration(); state.token == "" || !reflect.DeepEqual(expected, state.registration) {
		*state = syncState{registration: expected, token: rand.Text()}
	}
	if time.Since(state.writtenAt) > repairInterval {
		if err := s.register(ctx); err != nil {
			state.writtenAt, state.probedAt = time.Time{}, time.Time{}
			return fmt.Errorf("register the webhooks: %w", err)
		}
		state.writtenAt = time.Now()
	}
	if time.Since(state.probedAt) > probeInterval {
		if err := s.waitForProbe(ctx, state.token); err != nil {
			state.writtenAt, state.probedAt = time.Time{}, time.Time{}
			// Other calls may have failed too.
			s.secrets.markExposed()
			return err
		}
		state.probedAt = time.Now()
		s.secrets.confirmRotation()
	}
	return nil
}

func (s *Server) buildRegistration() (r registration) {
	for _, webhook := range s.webhooks {
		if entries := webhook.ListEntries(s.newEntry(webhook)); webhook.Mutating {
			r.mutating = append(r.mutating, entries...)
		} else {
			r.validating = append(r.validating, entries...)
		}
	}
	return r
}

// newEntry returns an entry that fails open.
func (s *Server) newEntry(webhook Webhook) Entry {
	path := "/" + webhook.Name + "/" + s.secrets.getCurrent(webhook.Name)
	return Entry{
		Name: webhook.Name + ".gpusched.io", ClientConfig: s.endpoint.clientConfig(path, s.authority),
		Rules: []registrationv1.RuleWithOperations{webhook.Rule}, MatchConditions: webhook.Conditions,
		FailurePolicy: new(registrationv1.Ignore), SideEffects: new(registrationv1.SideEffectClassNoneOnDryRun),
		TimeoutSeconds: new(int32(defaultTimeoutSeconds)), AdmissionReviewVersions: []string{"v1"},
	}
}

// register writes no configuration unless the Service leads to this replica.
func (s *Server) register(ctx context.Context) error {
	if err := s.publishAddress(ctx); err != nil {
		return err
	}
	// Deleting the namespace then removes the configurations too.
	owners, err := s.listOwners(ctx, "Namespace")
	if err != nil {
		return err
	}
	validating := append([]Entry{s.newProbeEntry(s.state.token)}, s.state.registration.validating...)
	return errors.Join(
		s.writeConfiguration(ctx, mutatingResource, s.state.registration.mutating, owners),
		s.writeConfiguration(ctx, validatingResource, validating, owners),
	)
}

// RemoveValidatingWebhooks empties the validating configuration. It does not need Listen.
func (s *Server) RemoveValidatingWebhooks(ctx context.Context) error {
	s.state = syncState{}
	return s.writeConfiguration(ctx, validatingResource, nil, nil)
}

// RemoveURLWebhooks empties both configurations if the endpoint is a URL, since no uninstall would remove them.
func (s *Server) RemoveURLWebhooks(ctx context.Context) error {
	if s.endpoint.url == nil {
		return nil
	}
	return errors.Join(s.RemoveValidatingWebhooks(ctx), s.writeConfiguration(ctx, mutatingResource, nil, nil))
}

// HasValidatingWebhooks tells whether the stored validating configuration has an entry besides the probe's.
func (s *Server) HasValidatingWebhooks(ctx context.Context) (bool, error) {
	api := s.client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	configuration, err := api.Get(ctx, ConfigurationName, metav1.GetOptions{})
	return err == nil && len(configuration.Webhooks) > 1, err
}

// writeConfiguration creates a missing configuration only outside a cluster.
// Inside one it belongs to the chart, and must go when the chart does.
func (s *Server) writeConfiguration(
	ctx context.Context, resource string, entries []Entry, owners []metav1.OwnerReference,
) error {
	target := registrationObject{client: s.client.AdmissionregistrationV1().RESTClient(), resource: resource}
	target.metadata = metav1.ObjectMeta{
		Name: ConfigurationName, OwnerReferences: owners, Labels: map[string]string{aksOptOutLabel: "true"},
	}
	if s.endpoint.url != nil {
		target.prepareCreation = func(*metav1.ObjectMeta, map[string]any) error { return nil }
	}
	if err := s.writeObject(ctx, target, map[string]any{"webhooks": entries}); err != nil {
		return fmt.Errorf("%s %s: %w", resource, ConfigurationName, err)
	}
	return nil
}
