package world

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"gpusched.io/gpusched/internal/fleet"
)

// Selecting restricts a pod to one node.
func Selecting(node string) fleet.PodOption {
	return func(pod *v1.Pod) { pod.Spec.NodeSelector = map[string]string{v1.LabelHostname: node} }
}

// EditNode changes a node's metadata or spec.
func (w *World) EditNode(name string, edit func(*v1.Node)) {
	w.T.Helper()
	w.Must(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := w.Client.CoreV1().Nodes().Get(w.T.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		edit(node)
		_, err = w.Client.CoreV1().Nodes().Update(w.T.Context(), node, metav1.UpdateOptions{})
		return err
	}))
}

// Cordon marks a node unschedulable.
func (w *World) Cordon(name string) {
	w.T.Helper()
	w.EditNode(name, func(node *v1.Node) { node.Spec.Unschedulable = true })
}
