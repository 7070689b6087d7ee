// Package served asks the API server what it serves, and watches kinds that it may not serve yet.
package served

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
)

const retryInterval = time.Second

// API is an API server. A question that it fails to answer is asked again, never taken for a no.
type API struct {
	Dynamic   dynamic.Interface
	discovery discovery.DiscoveryInterface
	// saved is nil unless objects stand in for the server.
	saved []runtime.Object
	// forbidden has the schema.GroupResource of each kind that Watch waits for permission to list.
	forbidden sync.Map
}

// New does not contact the server.
func New(config *rest.Config) (*API, error) {
	discoveryClient, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	dynamicClient, err := dynamic.NewForConfig(config)
	return &API{Dynamic: dynamicClient, discovery: discoveryClient}, err
}

// Replay has Watch hand over the given objects before it returns, and First take any kind as served. Neither asks the server.
func (a *API) Replay(objects []runtime.Object) { a.saved = append([]runtime.Object{}, objects...) }

// CheckPermissions returns an error that names each kind that Watch waits for permission to list.
func (a *API) CheckPermissions(context.Context) error {
	var kinds []string
	for kind := range a.forbidden.Range {
		kinds = append(kinds, kind.(schema.GroupResource).String())
	}
	if len(kinds) == 0 {
		return nil
	}
	slices.Sort(kinds)
	return fmt.Errorf("no pod is scheduled until RBAC grants list and watch on %s", strings.Join(kinds, ", "))
}

// Insist repeats a call until it succeeds. It fails only when the context ends.
func Insist(ctx context.Context, what string, call func(context.Context) error) error {
	return wait.PollUntilContextCancel(ctx, retryInterval, true, func(ctx context.Context) (bool, error) {
		err := call(ctx)
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Will try again", "to", what)
		}
		return err == nil, nil
	})
}

// Version returns the minor version that the server behaves as.
func (a *API) Version(ctx context.Context) (minor *version.Version, err error) {
	err = Insist(ctx, "ask for the API server's version", func(context.Context) error {
		info, err := a.discovery.ServerVersion()
		if err != nil {
			return err
		}
		text := info.GitVersion
		if info.EmulationMajor != "" {
			text = info.EmulationMajor + "." + info.EmulationMinor
		}
		minor, err = version.ParseMajorMinor(text)
		return err
	})
	return minor, err
}

// First returns the first of the candidates that the server serves, or nil.
func (a *API) First(ctx context.Context, candidates ...schema.GroupVersionResource) (found *schema.GroupVersionResource, err error) {
	if a.saved != nil {
		return &candidates[0], nil
	}
	err = Insist(ctx, "discover "+candidates[0].GroupResource().String(), func(context.Context) error {
		for _, candidate := range candidates {
			list, err := a.discovery.ServerResourcesForGroupVersion(candidate.GroupVersion().String())
			if apierrors.IsNotFound(err) {
				continue
			} else if err != nil {
				return err
			}
			if slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == candidate.Resource }) {
				found = &candidate
				break
			}
		}
		return nil
	})
	return found, err
}
