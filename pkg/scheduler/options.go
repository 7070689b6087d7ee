package scheduler

import (
	"cmp"
	"context"
	"fmt"

	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/tools/clientcmd"
	basecompatibility "k8s.io/component-base/compatibility"
	logsapi "k8s.io/component-base/logs/api/v1"
	appconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"

	"gpusched.io/gpusched/pkg/admission"
	"gpusched.io/gpusched/pkg/guard"
	"gpusched.io/gpusched/pkg/served"
)

// Options are kube-scheduler's flags, and this scheduler's own.
type Options struct {
	*options.Options
	Admission   admission.Endpoint
	DeviceGuard guard.Mode
}

// NewOptions returns the defaults. Their Flags are ready to be parsed.
func NewOptions() *Options {
	o := &Options{Options: options.NewOptions(), DeviceGuard: guard.Enforce}
	flags := o.Flags.FlagSet("admission")
	o.Admission.AddFlags(flags)
	flags.Var(&o.DeviceGuard, "device-guard", "Checks that other schedulers take no device that is held. "+
		"Enforce rejects their allocations from this scheduler's drivers after a crash, and allocates no claim "+
		"while the webhooks are unreachable. BestEffort does neither. Off never checks.")
	o.Flags.FlagSet("leader election").Lookup("leader-elect-resource-name").DefValue = Name
	return o
}

// configure does the work of app.Setup, which would put kube-scheduler's name, lease
// and rate limit in place of ours, and would ignore --kubeconfig beside --config.
func (o *Options) configure(ctx context.Context) (*appconfig.CompletedConfig, error) {
	if err := o.Admission.Validate(); err != nil {
		return nil, err
	}
	given, err := readConfig(o.ConfigFile)
	if err != nil {
		return nil, err
	}
	kubeconfig := cmp.Or(o.Deprecated.Kubeconfig, given.ClientConnection.Kubeconfig)
	if err := o.discover(ctx, kubeconfig); err != nil {
		return nil, err
	}
	if err := logsapi.ValidateAndApply(o.Logs, o.ComponentGlobalsRegistry.FeatureGateFor(basecompatibility.DefaultKubeComponent)); err != nil {
		return nil, err
	}
	if o.ComponentConfig, err = Complete(given); err != nil {
		return nil, err
	}
	o.ConfigFile = ""
	if o.Metrics.AllowListMapping == nil && o.Metrics.AllowListMappingManifest == "" {
		// With neither, upstream logs an error about an empty manifest.
		o.Metrics.AllowListMapping = map[string]string{}
	}
	setDefault(&o.Authentication.RemoteKubeConfigFile, kubeconfig)
	setDefault(&o.Authorization.RemoteKubeConfigFile, kubeconfig)
	if err := utilerrors.NewAggregate(o.Validate()); err != nil {
		return nil, err
	}
	config, err := o.Config(ctx)
	if err != nil {
		return nil, err
	}
	return new(config.Complete()), nil
}

func (o *Options) discover(ctx context.Context, kubeconfig string) error {
	config, err := clientcmd.BuildConfigFromFlags(o.Master, kubeconfig)
	if err != nil {
		return fmt.Errorf("find the cluster (use --kubeconfig outside one): %w", err)
	}
	api, err := served.New(config)
	if err != nil {
		return err
	}
	if err := adaptToServer(ctx, api, o.Flags.FlagSet("feature gate")); err != nil {
		return err
	}
	return o.ComponentGlobalsRegistry.Set()
}
