package scheduler

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/component-base/featuregate"
	baseversion "k8s.io/component-base/version"
	"k8s.io/klog/v2"
	kubefeatures "k8s.io/kubernetes/pkg/features"

	"gpusched.io/gpusched/pkg/plugins/gang"
	"gpusched.io/gpusched/pkg/served"
)

// adaptToServer sets the emulated version and feature gates that the command line leaves open.
// Upstream's informers never finish starting if they ask for a kind that is not served.
func adaptToServer(ctx context.Context, api *served.API, flags *pflag.FlagSet) error {
	server, err := api.Version(ctx)
	if err != nil {
		return err
	}
	claims, err := api.First(ctx, resourceapi.SchemeGroupVersion.WithResource("resourceclaims"))
	if err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Found the API server", "version", server.String())
	if claims == nil {
		return adaptToClassicServer(server, flags)
	}
	emulated := version.MustParseMajorMinor(baseversion.DefaultKubeBinaryVersion)
	if given := flags.Lookup("emulated-version"); given.Changed {
		emulated = nil
	} else if server.LessThan(emulated) {
		emulated = server
		if err := flags.Set(given.Name, server.String()); err != nil {
			return err
		}
	}
	gates := map[featuregate.Feature]bool{
		// It costs a write for every pod. The GPU plugin nominates a node before a real wait.
		kubefeatures.NominatedNodeNameForExpectation: false,
		// A server without the feature has no class that maps a resource, so this is right for any.
		kubefeatures.DRAExtendedResource: true,
	}
	if emulated != nil && emulated.AtLeast(version.MajorMinor(1, 35)) {
		// The inventory watches the rules itself, at whichever version is served.
		gates[kubefeatures.DRADeviceTaintRules] = false
		// It needs every plugin to sign pods.
		gates[kubefeatures.OpportunisticBatching] = false
	}
	podGroups, err := api.First(ctx, gang.NativePodGroups)
	if err != nil {
		return err
	}
	if podGroups != nil {
		gates[kubefeatures.GenericWorkload] = true
	}
	return setDefaultGates(flags.Lookup("feature-gates"), gates)
}

// adaptToClassicServer is for the two versions whose claims only the handshake can serve.
func adaptToClassicServer(server *version.Version, flags *pflag.FlagSet) error {
	if !server.EqualTo(version.MajorMinor(1, 30)) && !server.EqualTo(version.MajorMinor(1, 31)) {
		return fmt.Errorf("the API server (Kubernetes %s) does not serve %s; this scheduler needs that API, which came with 1.34, or else Kubernetes 1.30 or 1.31",
			server, resourceapi.SchemeGroupVersion)
	}
	// In later versions DynamicResourceAllocation is locked on, and with it informers that would never sync.
	const emulated = "1.34"
	if given := flags.Lookup("emulated-version"); !given.Changed {
		if err := flags.Set(given.Name, emulated); err != nil {
			return err
		}
	} else if !strings.Contains(given.Value.String(), emulated) {
		return fmt.Errorf("with Kubernetes %s, --emulated-version must be %s or left out", server, emulated)
	}
	return setDefaultGates(flags.Lookup("feature-gates"), map[featuregate.Feature]bool{
		kubefeatures.NominatedNodeNameForExpectation: false,
		kubefeatures.DynamicResourceAllocation:       false,
		// These depend on it.
		kubefeatures.DRAAdminAccess:            false,
		kubefeatures.DRAPrioritizedList:        false,
		kubefeatures.DRASchedulerFilterTimeout: false,
	})
}

func setDefaultGates(flag *pflag.Flag, gates map[featuregate.Feature]bool) error {
	given := flag.Value.String()
	for gate, enabled := range gates {
		if !strings.Contains(given, string(gate)+"=") {
			if err := flag.Value.Set(fmt.Sprintf("%s=%t", gate, enabled)); err != nil {
				return err
			}
		}
	}
	return nil
}
