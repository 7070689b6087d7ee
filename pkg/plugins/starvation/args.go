package starvation

import (
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gpusched.io/gpusched/pkg/plugins/internal/kit"
)

// Args are the plugin's arguments in a KubeSchedulerConfiguration.
type Args struct {
	metav1.TypeMeta `json:",inline"`
	// HoldAfter is how long a pod or gang waits before nodes are held for it.
	HoldAfter metav1.Duration `json:"holdAfter"`
	// HoldFor is how long a hold lasts at most, and how long its owner must then wait for another.
	HoldFor metav1.Duration `json:"holdFor"`
	// MaxHolds is how many pods and gangs can have nodes held at once.
	MaxHolds int `json:"maxHolds"`
}

func readArgs(config runtime.Object) (Args, error) {
	args := Args{HoldAfter: metav1.Duration{Duration: 10 * time.Minute}, HoldFor: metav1.Duration{Duration: 30 * time.Minute}, MaxHolds: 4}
	if err := kit.DecodeArgs(config, &args); err != nil {
		return args, err
	}
	if args.HoldAfter.Duration <= 0 || args.HoldFor.Duration <= 0 || args.MaxHolds < 0 {
		return args, errors.New("holdAfter and holdFor must be positive, and maxHolds must not be negative")
	}
	return args, nil
}
