package upgrade

import (
	"encoding/json"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

// TestStoredObjects starts today's scheduler on the objects that the previous release left.
func TestStoredObjects(t *testing.T) {
	t.Parallel()
	c := cluster{world.NewWith(t, sandbox.Options{Kubelet: true}, machines...)}
	c.applyCRDs(repositoryRoot)
	c.restoreObjects(sampleDirectory + "objects.yaml")
	c.cordonDegradedNodes()
	c.Must(c.StartControllers(t.Context()))
	assignments := c.listAssignments()
	c.Leads(c.Schedule(c.readFlags("flags-url.txt")...))
	testUpgradedCluster(t, c, assignments)
}

func (c cluster) cordonDegradedNodes() {
	c.Cordon("degraded-1")
	c.Cordon("degraded-2")
}

// restoreObjects creates objects with their status, and fails on a field that the API server does not know.
// An object must follow those whose UID it contains.
func (c cluster) restoreObjects(path string) {
	objects, err := sandbox.ReadYAML(path)
	c.Must(err)
	var uidPairs []string
	for _, object := range objects {
		stored, err := json.Marshal(object)
		c.Must(err)
		restored := &unstructured.Unstructured{}
		c.Must(restored.UnmarshalJSON([]byte(strings.NewReplacer(uidPairs...).Replace(string(stored)))))
		storedUID := restored.GetUID()
		restored.SetUID("")

		resource, _ := meta.UnsafeGuessKindToResource(restored.GroupVersionKind())
		client := c.Dynamic.Resource(resource).Namespace(restored.GetNamespace())
		created, err := client.Create(c.T.Context(), restored,
			metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict})
		c.Must(err)
		uidPairs = append(uidPairs, string(storedUID), string(created.GetUID()))
		if status := restored.Object["status"]; status != nil {
			patch, err := json.Marshal(map[string]any{"status": status})
			c.Must(err)
			options := metav1.PatchOptions{FieldValidation: metav1.FieldValidationStrict}
			_, err = client.Patch(c.T.Context(), restored.GetName(), types.MergePatchType, patch, options, "status")
			c.Must(err)
		}
	}
}
