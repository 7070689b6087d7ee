package gpu

import (
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gpusched.io/gpusched/pkg/inventory"
	"gpusched.io/gpusched/pkg/plugins/internal/kit"
)

// Args are the plugin's arguments in a KubeSchedulerConfiguration.
type Args struct {
	metav1.TypeMeta `json:",inline"`
	// BindingTimeout is how long a pod waits for its devices' binding conditions.
	BindingTimeout metav1.Duration `json:"bindingTimeout"`
	// Strategy is Pack or Spread.
	Strategy inventory.Strategy `json:"strategy"`
	// Settings apply to all profiles.
	inventory.Settings `json:",inline"`
}

func readArgs(config runtime.Object) (Args, error) {
	args := Args{BindingTimeout: metav1.Duration{Duration: 10 * time.Minute}, Strategy: inventory.Pack}
	if err := kit.DecodeArgs(config, &args); err != nil {
		return args, err
	}
	if args.BindingTimeout.Duration <= 0 {
		return args, errors.New("bindingTimeout must be positive")
	}
	if args.Strategy != inventory.Pack && args.Strategy != inventory.Spread {
		return args, fmt.Errorf("strategy is %q, and must be %s or %s", args.Strategy, inventory.Pack, inventory.Spread)
	}
	return args, args.Validate()
}
