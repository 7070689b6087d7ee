package admission

import (
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// publishAddress routes the Service to this replica. Tying readiness to leadership instead would deadlock rollouts.
func (s *Server) publishAddress(ctx context.Context) error {
	e := s.endpoint
	if e.url != nil {
		return nil
	}
	target := registrationObject{client: s.client.DiscoveryV1().RESTClient(), resource: "endpointslices"}
	target.metadata = metav1.ObjectMeta{Namespace: e.namespace, Name: e.name}
	// Argo CD does not apply the chart's slice.
	target.prepareCreation = func(metadata *metav1.ObjectMeta, content map[string]any) (err error) {
		content["addressType"] = discoveryv1.AddressTypeIPv4
		if e.address.To4() == nil {
			content["addressType"] = discoveryv1.AddressTypeIPv6
		}
		metadata.Labels = map[string]string{discoveryv1.LabelServiceName: e.name, discoveryv1.LabelManagedBy: "gpusched.io"}
		metadata.OwnerReferences, err = s.listOwners(ctx, "Service")
		return err
	}
	endpoint := discoveryv1.Endpoint{Addresses: []string{e.address.String()}}
	endpoint.Conditions.Ready = new(true)
	err := s.writeObject(ctx, target, map[string]any{
		"endpoints": []discoveryv1.Endpoint{endpoint},
		"ports":     []discoveryv1.EndpointPort{{Name: new("admission"), Port: new(int32(e.port))}},
	})
	if err != nil {
		return fmt.Errorf("EndpointSlice %s/%s: %w", e.namespace, e.name, err)
	}
	return nil
}

// listOwners returns a reference to the endpoint's object of kind "Namespace" or "Service". A URL has neither.
// It lists by name, since the scheduler has no permission to get these kinds.
func (s *Server) listOwners(ctx context.Context, kind string) ([]metav1.OwnerReference, error) {
	if s.endpoint.url != nil {
		return nil, nil
	}
	resource, name := strings.ToLower(kind)+"s", s.endpoint.namespace
	request := s.client.CoreV1().RESTClient().Get().Resource(resource)
	if kind == "Service" {
		request, name = request.Namespace(s.endpoint.namespace), s.endpoint.name
	}
	list, err := request.Param("fieldSelector", fields.OneTermEqualSelector("metadata.name", name).String()).Do(ctx).Get()
	if err != nil {
		return nil, err
	}
	items, err := meta.ExtractList(list)
	if err != nil {
		return nil, err
	} else if len(items) == 0 {
		return nil, apierrors.NewNotFound(v1.Resource(resource), name)
	}
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: kind, Name: name, UID: items[0].(metav1.Object).GetUID()}}, nil
}
