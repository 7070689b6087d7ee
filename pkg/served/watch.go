package served

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// pollInterval is how soon a kind is noticed once it is installed, or may be listed.
const pollInterval = 3 * time.Second

// Watch follows the first of the candidates that is served, now or later, and
// decodes its objects as T. The result is true once the objects that exist have
// been handled, or the kind is known to be absent.
func Watch[T any](ctx context.Context, a *API, set, remove func(*T), candidates ...schema.GroupVersionResource) cache.InformerSynced {
	return WatchIfAllowed(ctx, a, set, remove, nil, candidates...)
}

// WatchIfAllowed is Watch for a caller that can do without the kind: the result is also true while listing it is forbidden.
// Before that, denied gets an error that says so. It gets nil when permission has come and the objects have been handled.
func WatchIfAllowed[T any](ctx context.Context, a *API, set, remove func(*T), denied func(error), candidates ...schema.GroupVersionResource) cache.InformerSynced {
	if a.saved != nil {
		replay(klog.FromContext(ctx), a.saved, set, candidates[0].GroupResource())
		return func() bool { return true }
	}
	w := &watcher{api: a, candidates: candidates, denied: denied, logger: klog.FromContext(ctx).WithValues("kind", candidates[0].GroupResource())}
	go func() {
		if err := w.run(ctx, Handler(decoding(w.logger, set), decoding(w.logger, remove))); err != nil && ctx.Err() == nil {
			w.logger.Error(err, "Cannot watch")
		}
	}()
	return w.settled.Load
}

type watcher struct {
	api        *API
	candidates []schema.GroupVersionResource
	// denied is nil if the caller must wait for permission.
	denied func(error)
	logger klog.Logger

	settled atomic.Bool
	// wasAbsent and wasDenied keep each from being reported twice.
	wasAbsent, wasDenied bool
}

func (w *watcher) run(ctx context.Context, handler cache.ResourceEventHandler) error {
	var resource *schema.GroupVersionResource
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (_ bool, err error) {
		if resource, err = w.api.First(ctx, w.candidates...); resource != nil {
			return w.mayList(ctx, *resource)
		}
		if err == nil && !w.wasAbsent {
			w.wasAbsent = true
			w.logger.Info("Not installed; its feature stays off until it is")
			w.settled.Store(true)
		}
		return false, err
	})
	if err != nil {
		return err
	}
	w.awaitCache(ctx, *resource)
	informer := dynamicinformer.NewFilteredDynamicInformer(w.api.Dynamic, *resource, metav1.NamespaceAll, 0, nil, nil).Informer()
	registration, err := informer.AddEventHandler(handler)
	if err != nil {
		return err
	}
	go informer.RunWithContext(ctx)
	if !cache.WaitFor(ctx, "", registration.HasSyncedChecker()) {
		return ctx.Err()
	}
	if w.wasDenied {
		w.logger.Info("Listing is now allowed")
		w.api.forbidden.Delete(resource.GroupResource())
		if w.denied != nil {
			w.denied(nil)
		}
	}
	w.settled.Store(true)
	return nil
}

// awaitCache saves a second. An API server fills its cache of a custom kind at first use, which
// takes milliseconds, and meanwhile tells a watch to come back in one. Any other error is the informer's.
func (w *watcher) awaitCache(ctx context.Context, resource schema.GroupVersionResource) {
	_ = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, time.Second, true, func(ctx context.Context) (bool, error) {
		// With a selector, only the cache may answer.
		err := w.api.discovery.RESTClient().Get().AbsPath("apis", resource.Group, resource.Version, resource.Resource).
			Param("resourceVersion", "0").Param("fieldSelector", "metadata.name=-").MaxRetries(0).Do(ctx).Error()
		return !apierrors.IsTooManyRequests(err), nil
	})
}

// mayList asks before an informer does, which would log the refusal at every try and come to wait a minute between them.
func (w *watcher) mayList(ctx context.Context, resource schema.GroupVersionResource) (bool, error) {
	var refusal error
	err := Insist(ctx, "list "+resource.GroupResource().String(), func(ctx context.Context) error {
		_, refusal = w.api.Dynamic.Resource(resource).List(ctx, metav1.ListOptions{Limit: 1})
		if apierrors.IsForbidden(refusal) || apierrors.IsNotFound(refusal) {
			return nil
		}
		return refusal
	})
	if apierrors.IsForbidden(refusal) && !w.wasDenied {
		w.wasDenied = true
		if w.denied == nil {
			w.api.forbidden.Store(resource.GroupResource(), true)
			w.logger.Error(refusal, "Not allowed to list; waiting for RBAC to grant list and watch")
		} else {
			w.logger.Error(refusal, "Not allowed to list; its feature stays off until RBAC grants list and watch")
			w.denied(fmt.Errorf("the scheduler is not allowed to list %s", resource.GroupResource()))
			w.settled.Store(true)
		}
	}
	return refusal == nil, err
}

func replay[T any](logger klog.Logger, saved []runtime.Object, set func(*T), wanted schema.GroupResource) {
	for _, object := range saved {
		kind := object.GetObjectKind().GroupVersionKind()
		if typed, same := any(object).(*T); same {
			set(typed)
		} else if kind.Group == wanted.Group && strings.EqualFold(kind.Kind+"s", wanted.Resource) {
			fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
			if err != nil {
				logger.Error(err, "Ignoring an object that cannot be read", "kind", kind)
				continue
			}
			decoding(logger, set)(&unstructured.Unstructured{Object: fields})
		}
	}
}

func decoding[T any](logger klog.Logger, handle func(*T)) func(*unstructured.Unstructured) {
	return func(object *unstructured.Unstructured) {
		var decoded T
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &decoded); err != nil {
			logger.Error(err, "Ignoring an object that cannot be read", "object", klog.KObj(object))
			return
		}
		handle(&decoded)
	}
}

// Handler reduces an informer's events to two. An object that was replaced
// under the same name while the watch was down is removed, then set.
func Handler[T metav1.Object](set, remove func(T)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { set(object.(T)) },
		UpdateFunc: func(old, object any) {
			if old.(T).GetUID() != object.(T).GetUID() {
				remove(old.(T))
			}
			set(object.(T))
		},
		DeleteFunc: func(object any) {
			if tombstone, missed := object.(cache.DeletedFinalStateUnknown); missed {
				object = tombstone.Obj
			}
			if last, known := object.(T); known {
				remove(last)
			}
		},
	}
}
