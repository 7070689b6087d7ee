// Package live keeps a spread ledger in step with an API server, and writes back statuses and deletion costs.
package live

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/apis/v1alpha1"
	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/podcreation"
	"gpusched.io/gpusched/pkg/served"
	"gpusched.io/gpusched/pkg/spread/ledger"
)

const (
	interval = time.Second
	// parallelRepairs leaves most of the API server to the bindings.
	parallelRepairs = 4
)

// Controller connects a ledger to a cluster.
type Controller struct {
	Ledger *ledger.Ledger
	// Admitter is nil without the webhook. Overriders are then not applied, and no pod is replaced.
	Admitter *ledger.Admitter
	API      *served.API
	Client   kubernetes.Interface
	// Changed hears of each new, edited or deleted policy once the ledger has it. The ledger wakes only single pods.
	Changed func(namespace string)
}

// Watch feeds the ledger. The caller starts the factory, and must wait for the returned sources before it schedules.
func (c *Controller) Watch(ctx context.Context, factory informers.SharedInformerFactory, hasClaims bool) ([]cache.InformerSynced, error) {
	l, core, apps := c.Ledger, factory.Core().V1(), factory.Apps().V1()
	l.Volumes = ledger.Volumes{Claims: core.PersistentVolumeClaims().Lister(), Volumes: core.PersistentVolumes().Lister()}
	var sources []cache.InformerSynced
	l.Classes, sources = podcreation.NewClasses(factory)
	removeReplicaSet := func(set *appsv1.ReplicaSet) { l.RemoveController(set) }
	removeStatefulSet := func(set *appsv1.StatefulSet) { l.RemoveController(set) }
	handlers := map[cache.SharedIndexInformer]cache.ResourceEventHandler{
		core.Pods().Informer():         served.Handler(l.SetPod, l.RemovePod),
		apps.ReplicaSets().Informer():  served.Handler(l.SetReplicaSet, removeReplicaSet),
		apps.StatefulSets().Informer(): served.Handler(l.SetStatefulSet, removeStatefulSet),
	}
	if hasClaims {
		handlers[factory.Resource().V1().ResourceClaimTemplates().Informer()] = served.Handler(l.SetTemplate, l.RemoveTemplate)
	}
	for informer, handler := range handlers {
		registration, err := informer.AddEventHandler(handler)
		if err != nil {
			return nil, err
		}
		sources = append(sources, registration.HasSynced)
	}
	// Only a policy says which pods are under it. So while none may be read, every pod waits.
	policies := served.Watch(ctx, c.API, c.setPolicy, c.removePolicy, v1alpha1.SpreadPolicies)
	return append(sources, policies), errors.Join(
		apps.ReplicaSets().Informer().SetTransform(dropTemplate), apps.StatefulSets().Informer().SetTransform(dropTemplate))
}

// dropTemplate saves most of the memory of a cached ReplicaSet or StatefulSet.
func dropTemplate(object any) (any, error) {
	switch set := object.(type) {
	case *appsv1.ReplicaSet:
		set.ManagedFields, set.Spec.Template = nil, v1.PodTemplateSpec{}
	case *appsv1.StatefulSet:
		set.ManagedFields, set.Annotations, set.Spec.Template = nil, nil, v1.PodTemplateSpec{}
	}
	return object, nil
}

func (c *Controller) setPolicy(policy *v1alpha1.SpreadPolicy) {
	if c.Ledger.SetPolicy(policy) {
		c.Changed(policy.Namespace)
	}
}

func (c *Controller) removePolicy(policy *v1alpha1.SpreadPolicy) {
	c.Ledger.RemovePolicy(policy)
	c.Changed(policy.Namespace)
}

// Lead does the leader's work until the context ends. activate sends pods back to the scheduling queue.
func (c *Controller) Lead(
	ctx context.Context, activate func(klog.Logger, map[string]*v1.Pod), recorder events.EventRecorder,
) {
	if c.Admitter != nil {
		go wait.UntilWithContext(ctx, func(ctx context.Context) { c.replacePods(ctx, recorder) }, interval)
	}
	go wait.UntilWithContext(ctx, c.publishStatus, interval)
	go wait.UntilWithContext(ctx, c.repairCosts, interval)
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			c.Ledger.Tick(now)
		case <-c.Ledger.Changes():
			for _, pod := range c.Ledger.Wakeups() {
				activate(klog.FromContext(ctx), map[string]*v1.Pod{string(pod.UID): pod})
			}
		}
	}
}

func (c *Controller) repairCosts(ctx context.Context) {
	var writes errgroup.Group
	writes.SetLimit(parallelRepairs)
	for _, repair := range c.Ledger.Repairs() {
		writes.Go(func() error { return unlessOutdated(c.repairCost(ctx, repair)) })
	}
	if err := writes.Wait(); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Could not repair a pod's deletion cost; will try again")
	}
}

// repairCost names the pod's version, so that a cost which the user has just set is not overwritten.
func (c *Controller) repairCost(ctx context.Context, repair ledger.Repair) error {
	pod := repair.Pod
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {ResourceVersion: pod.ResourceVersion, Annotations: repair.Annotations}})
	if err == nil {
		_, err = c.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: claims.FieldManager})
	}
	return err
}

// unlessOutdated drops the errors which only mean that the watch has news.
func unlessOutdated(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
