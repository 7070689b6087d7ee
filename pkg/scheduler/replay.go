package scheduler

import (
	"io"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// noServer refuses every request, so an offline scheduler can neither reach a network nor wait for one.
type noServer struct{}

func (noServer) RoundTrip(request *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusForbidden, Request: request, Body: io.NopCloser(strings.NewReader("there is no cluster"))}, nil
}

// replayInformer never runs. It calls its handlers as it is given objects, so no one can be behind.
type replayInformer struct {
	cache.SharedIndexInformer
	handlers []cache.ResourceEventHandler
}

func (i *replayInformer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	i.handlers = append(i.handlers, handler)
	return i, nil
}

func (i *replayInformer) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, _ time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandler(handler)
}

func (i *replayInformer) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, _ cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandler(handler)
}

// replay has an informer for each type of object. The factory's other informers stay empty.
type replay map[reflect.Type]*replayInformer

// install must come before anything asks the factory for the types' informers.
func (r replay) install(factory informers.SharedInformerFactory, examples ...runtime.Object) {
	for _, example := range examples {
		if r[reflect.TypeOf(example)] != nil {
			continue
		}
		// Plugins get objects by name, so an index by namespace would only slow the loading.
		informer := &replayInformer{SharedIndexInformer: cache.NewSharedIndexInformer(&cache.ListWatch{}, example, 0, cache.Indexers{})}
		r[reflect.TypeOf(example)] = informer
		factory.InformerFor(example, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer { return informer })
	}
}

// load is set for many new objects. As with real informers, the handlers of one type run side by side.
func (r replay) load(objects []runtime.Object) error {
	for len(objects) > 0 {
		count := 1
		for count < len(objects) && reflect.TypeOf(objects[count]) == reflect.TypeOf(objects[0]) {
			count++
		}
		informer, alike := r[reflect.TypeOf(objects[0])], objects[:count]
		for _, object := range alike {
			if err := informer.GetIndexer().Add(object); err != nil {
				return err
			}
		}
		var handlers sync.WaitGroup
		for _, handler := range informer.handlers {
			handlers.Go(func() {
				for _, object := range alike {
					handler.OnAdd(object, true)
				}
			})
		}
		handlers.Wait()
		objects = objects[count:]
	}
	return nil
}

func (r replay) set(object runtime.Object) error {
	informer := r[reflect.TypeOf(object)]
	old, exists, err := informer.GetIndexer().Get(object)
	if err == nil {
		err = informer.GetIndexer().Update(object)
	}
	if err != nil {
		return err
	}
	for _, handler := range informer.handlers {
		if exists {
			handler.OnUpdate(old, object)
		} else {
			handler.OnAdd(object, true)
		}
	}
	return nil
}

func (r replay) remove(object runtime.Object) error {
	informer := r[reflect.TypeOf(object)]
	if err := informer.GetIndexer().Delete(object); err != nil {
		return err
	}
	for _, handler := range informer.handlers {
		handler.OnDelete(object)
	}
	return nil
}
