// Package fabric is an example of the controller's side of the handshake.
//
// It manages chassis of GPUs that can each be attached to any node of one rack. It keeps no state, and reads
// everything afresh after every change, which suits an example but not a large cluster.
package fabric

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"gpusched.io/gpusched/pkg/apis/podscheduling"
	"gpusched.io/gpusched/pkg/claims"
	"gpusched.io/gpusched/pkg/served"
)

// RackLabel on a node names its rack.
const RackLabel = "rack"

type controller struct {
	driver  string
	chassis map[string]int
	client  kubernetes.Interface
	api     *served.API
}

// Start runs a controller until the context ends. It serves the DeviceClasses whose annotation names the driver.
// chassis has the number of GPUs in each rack.
func Start(ctx context.Context, config *rest.Config, driver string, chassis map[string]int) error {
	client, clientErr := kubernetes.NewForConfig(config)
	api, apiErr := served.New(config)
	if err := errors.Join(clientErr, apiErr); err != nil {
		return err
	}
	c := &controller{driver: driver, chassis: chassis, client: client, api: api}
	changed := make(chan struct{}, 1)
	signal := func(*metav1.PartialObjectMetadata) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	served.Watch(ctx, api, signal, signal, podscheduling.Resource)
	// A cleared allocation or a deleted claim frees its GPUs, which can make a refused node suitable.
	served.Watch(ctx, api, signal, signal, resourceapi.SchemeGroupVersion.WithResource("resourceclaims"))
	go func() {
		for served.Insist(ctx, "serve the contexts of "+driver, c.serveAll) == nil {
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
	}()
	return nil
}

func (c *controller) serveAll(ctx context.Context) error {
	contexts, err := c.api.Dynamic.Resource(podscheduling.Resource).List(ctx, metav1.ListOptions{})
	if err != nil || len(contexts.Items) == 0 {
		return err
	}
	s, err := c.read(ctx)
	if err != nil {
		return err
	}
	var failures []error
	for _, item := range contexts.Items {
		var offer podscheduling.PodSchedulingContext
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &offer)
		if err == nil {
			err = c.serve(ctx, s, &offer)
		}
		if err != nil && !overtaken(err) {
			failures = append(failures, fmt.Errorf("pod %s: %w", item.GetName(), err))
		}
	}
	return errors.Join(failures...)
}

// snapshot is the cluster as of one pass.
type snapshot struct {
	racks   map[string]string // by node
	classes map[string]*resourceapi.DeviceClass
	claims  map[claims.Key]*resourceapi.ResourceClaim
	// attached has the GPUs in use, as rack and name.
	attached map[[2]string]bool
}

func (c *controller) read(ctx context.Context) (*snapshot, error) {
	nodes, nodesErr := c.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: RackLabel})
	classes, classesErr := c.client.ResourceV1().DeviceClasses().List(ctx, metav1.ListOptions{})
	all, claimsErr := c.client.ResourceV1().ResourceClaims(v1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err := errors.Join(nodesErr, classesErr, claimsErr); err != nil {
		return nil, err
	}
	s := &snapshot{
		racks: map[string]string{}, classes: map[string]*resourceapi.DeviceClass{},
		claims: map[claims.Key]*resourceapi.ResourceClaim{}, attached: map[[2]string]bool{},
	}
	for _, node := range nodes.Items {
		s.racks[node.Name] = node.Labels[RackLabel]
	}
	for _, class := range classes.Items {
		s.classes[class.Name] = &class
	}
	for _, claim := range all.Items {
		s.claims[claims.KeyOf(&claim)] = &claim
		if claim.Status.Allocation == nil {
			continue
		}
		for _, result := range claim.Status.Allocation.Devices.Results {
			if result.Driver == c.driver {
				s.attached[[2]string{result.Pool, result.Device}] = true
			}
		}
	}
	return s, nil
}

// free returns the GPUs that could be attached to a node.
func (c *controller) free(s *snapshot, node string) (gpus []string) {
	rack := s.racks[node]
	for i := range c.chassis[rack] {
		if name := fmt.Sprint("gpu-", i); !s.attached[[2]string{rack, name}] {
			gpus = append(gpus, name)
		}
	}
	return gpus
}
