package admission

import (
	"context"
	"encoding/json"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// leaderAnnotation holds the holderIdentity of the replica that wrote an object. It makes a new leader's
// first write change the resourceVersion even if the rest of the object stays the same.
const leaderAnnotation = "gpusched.io/leader"

// registrationObject identifies a webhook configuration or the EndpointSlice.
type registrationObject struct {
	client   rest.Interface
	resource string
	// metadata has the object's name, and what to merge into its metadata.
	metadata metav1.ObjectMeta
	// prepareCreation completes an object that does not exist. If it is nil, such an object is not created.
	prepareCreation func(metadata *metav1.ObjectMeta, content map[string]any) error
}

// writeObject replaces the top-level fields of target that content has. Its precondition is a resourceVersion
// read before the term was verified, so it cannot overwrite the next leader's registration.
func (s *Server) writeObject(ctx context.Context, target registrationObject, content map[string]any) error {
	metadata := target.metadata
	scope := func(request *rest.Request) *rest.Request {
		return request.NamespaceIfScoped(metadata.Namespace, metadata.Namespace != "").Resource(target.resource)
	}
	if identity := s.term.Identity(); identity != "" {
		metadata.Annotations = map[string]string{leaderAnnotation: identity}
	}
	request := scope(target.client.Patch(types.MergePatchType)).Name(metadata.Name)
	current, err := scope(target.client.Get()).Name(metadata.Name).Do(ctx).Get()
	if err == nil {
		metadata.ResourceVersion, err = meta.NewAccessor().ResourceVersion(current)
	} else if apierrors.IsNotFound(err) && target.prepareCreation != nil {
		request = scope(target.client.Post()).SetHeader("Content-Type", "application/json")
		err = target.prepareCreation(&metadata, content)
	}
	if err != nil {
		return err
	}
	content["metadata"] = metadata
	body, err := json.Marshal(content)
	if err != nil {
		return err
	}
	if err := s.term.Verify(ctx); err != nil {
		return err
	}
	return request.Body(body).Do(ctx).Error()
}
