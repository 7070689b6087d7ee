//go:build install

package install

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

// gkeAdmissionConfig makes the API server require a ResourceQuota for critical pods, as GKE's does.
const gkeAdmissionConfig = `
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
- name: ResourceQuota
  configuration:
    apiVersion: apiserver.config.k8s.io/v1
    kind: ResourceQuotaConfiguration
    limitedResources:
    - resource: pods
      matchScopes:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}
`

func TestHelmCreatesCriticalPodsOnGKE(t *testing.T) {
	t.Parallel()
	w := world.NewWith(t, sandbox.Options{
		Controllers:            true,
		APIServerFlags:         []string{"--admission-control-config-file=" + writeTempFile(t, gkeAdmissionConfig)},
		ControllerManagerFlags: []string{"--controllers=resourcequota-controller"},
	})
	installChart(w, "--set=resourceQuota=false")
	w.Eventually(func() error {
		deployment, err := w.Client.AppsV1().Deployments(namespace).Get(t.Context(), name, metav1.GetOptions{})
		w.Must(err)
		if conditions := fmt.Sprint(deployment.Status.Conditions); !strings.Contains(conditions, "insufficient quota") {
			return fmt.Errorf("expected a quota error with resourceQuota=false, got %s", conditions)
		}
		return nil
	})

	for _, priorityClass := range []string{"system-cluster-critical", "system-node-critical"} {
		runHelm(w, "uninstall", "gpusched", "--cascade=foreground", "--wait")
		installChart(w, "--set=priorityClassName="+priorityClass)
		for _, pod := range waitForReplicas(w, namespace) {
			if pod.Spec.PriorityClassName != priorityClass {
				t.Errorf("pod %s has class %s, expected %s", pod.Name, pod.Spec.PriorityClassName, priorityClass)
			}
		}
	}
}

func TestHelmDisablesAKSAdmissionsEnforcer(t *testing.T) {
	t.Parallel()
	objects, err := sandbox.DecodeYAML([]byte(output(t, helm(t, "template", chart))))
	if err != nil {
		t.Fatal(err)
	}
	var labelledKinds []string
	for _, object := range objects {
		if object.(metav1.Object).GetLabels()["admissions.enforcer/disabled"] == "true" {
			labelledKinds = append(labelledKinds, sandbox.KindOf(object))
		}
	}
	slices.Sort(labelledKinds)
	expected := []string{"MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"}
	if !slices.Equal(labelledKinds, expected) {
		t.Errorf("the label is on %v, expected %v", labelledKinds, expected)
	}
}

// There are only as many nodes as replicas, and on one of them a pod has kube-scheduler's port.
func TestHelmRollsOutOnHostNetwork(t *testing.T) {
	t.Parallel()
	w := world.New(t, fleet.CPUOnly("control-plane"), fleet.CPUOnly("worker"))
	w.Create(fleet.Pod("kube-scheduler", fleet.OnNode("control-plane"), fleet.WithHostPort(10259), func(pod *v1.Pod) {
		pod.Spec.PriorityClassName = "system-node-critical"
	}))
	_, err := w.StartStockScheduler()
	w.Must(err)
	installChart(w, "--wait", "--timeout=90s")

	for _, revision := range []string{"second", "third"} {
		runHelm(w, "upgrade", "gpusched", chart, "--set=hostNetwork=true,podLabels.revision="+revision,
			"--wait", "--timeout=90s")
		for _, pod := range waitForReplicas(w, namespace) {
			if pod.Labels["revision"] != revision || pod.Status.Phase != v1.PodRunning ||
				!pod.Spec.HostNetwork || pod.Spec.DNSPolicy != v1.DNSClusterFirstWithHostNet {
				t.Errorf("expected a running host network pod of the %s revision, got %v", revision, &pod)
			}
			container := pod.Spec.Containers[0]
			flag := fmt.Sprint("--secure-port=", container.Ports[0].HostPort)
			if !slices.Contains(container.Args, flag) {
				t.Errorf("%s is missing from %v", flag, container.Args)
			}
		}
	}
}

const podValues = `
podLabels: {team: platform, app.kubernetes.io/name: other}
topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}]
extraEnv: [{name: GOMEMLIMIT, value: 900MiB}]
extraVolumes: [{name: extender, secret: {secretName: extender}}]
extraVolumeMounts: [{name: extender, mountPath: /etc/extender}]
admission: {port: 9444}
securePort: 10300
networkPolicy:
  enabled: true
  admissionFrom: [{ipBlock: {cidr: 192.0.2.0/28}}]
  metricsFrom: [{namespaceSelector: {matchLabels: {team: monitoring}}}]
`

// The test cluster has no network plugin, so the NetworkPolicy is checked against the pod but not enforced.
func TestHelmAppliesPodValues(t *testing.T) {
	t.Parallel()
	w := world.New(t)
	restrict(w, namespace)
	installChart(w, "--values="+writeTempFile(t, podValues))
	pod := waitForReplicas(w, namespace)[0]
	container := pod.Spec.Containers[0]
	policy, err := w.Client.NetworkingV1().NetworkPolicies(namespace).Get(t.Context(), name, metav1.GetOptions{})
	w.Must(err)

	for _, selector := range []*metav1.LabelSelector{
		{MatchLabels: map[string]string{"team": "platform", "app.kubernetes.io/name": name}},
		pod.Spec.TopologySpreadConstraints[0].LabelSelector,
		&policy.Spec.PodSelector,
	} {
		parsed, err := metav1.LabelSelectorAsSelector(selector)
		w.Must(err)
		if parsed.Empty() || !parsed.Matches(labels.Set(pod.Labels)) {
			t.Errorf("selector %v is empty or does not match %v", selector, pod.Labels)
		}
	}
	if !slices.Contains(container.Env, v1.EnvVar{Name: "GOMEMLIMIT", Value: "900MiB"}) ||
		container.VolumeMounts[len(container.VolumeMounts)-1].MountPath != "/etc/extender" {
		t.Errorf("extraEnv or extraVolumeMounts is missing from %v", &container)
	}

	actualPeers := map[string][]networkingv1.NetworkPolicyPeer{}
	for _, rule := range policy.Spec.Ingress {
		for _, port := range container.Ports {
			if port.ContainerPort == rule.Ports[0].Port.IntVal {
				actualPeers[port.Name] = rule.From
			}
		}
	}
	expectedPeers := map[string][]networkingv1.NetworkPolicyPeer{
		"admission": {{IPBlock: &networkingv1.IPBlock{CIDR: "192.0.2.0/28"}}},
		"https":     {{NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"team": "monitoring"}}}},
	}
	if diff := cmp.Diff(expectedPeers, actualPeers); diff != "" {
		t.Errorf("peers by container port (-expected +actual):\n%s", diff)
	}
}
