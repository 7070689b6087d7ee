package spread

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

// A pod that slipped in unpinned could never use a target with overriders.
func TestOverriddenPodsWaitForALeader(t *testing.T) {
	w := world.NewWith(t, sandbox.Options{})
	w.Must(w.ApplyFiles(t.Context(), "../../manifests/crds/gpusched.io_spreadpolicies.yaml"))
	scheduler := w.Schedule(w.WithWebhooks())
	w.Leads(scheduler)
	newScene(t, w, "outage", 1, 1).policy(retagged)
	w.Eventually(func() error {
		config, err := w.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(t.Context(), "gpu-scheduler", metav1.GetOptions{})
		if err == nil && len(config.Webhooks) < 3 {
			return fmt.Errorf("the registration has %d entries", len(config.Webhooks))
		}
		return err
	})
	w.Must(scheduler.Kill())
	create := func(namespace string, options ...fleet.PodOption) error {
		pod := fleet.Pod("pod", options...)
		pod.Namespace = namespace
		_, err := w.Client.CoreV1().Pods(namespace).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	w.Eventually(func() error {
		if err := create(world.Namespace); err == nil || !strings.Contains(err.Error(), "overriders") {
			return fmt.Errorf("creating a pod beside the policy gave %w, want the webhook's failure", err)
		}
		return nil
	})
	w.Must(create(metav1.NamespacePublic))
	w.Must(create(world.Namespace, fleet.WithScheduler("default-scheduler")))
}
