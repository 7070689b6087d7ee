package world

import (
	"fmt"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gpusched.io/gpusched/internal/sandbox"
)

// NewServiceFlags returns the flags that make a scheduler serve its webhooks behind the installed Service.
func (w *World) NewServiceFlags() []string {
	w.T.Helper()
	port, err := sandbox.FreePort()
	w.Must(err)
	return []string{
		"--admission-service=" + sandbox.InstallNamespace + "/" + sandbox.InstallName,
		"--admission-address=127.0.0.1", fmt.Sprint("--admission-port=", port),
	}
}

// AllowLoopbackEndpoint creates the installed EndpointSlice again with addressType FQDN,
// because the API server accepts a loopback address only as a name.
func (w *World) AllowLoopbackEndpoint() {
	w.T.Helper()
	ctx, api := w.T.Context(), w.Client.DiscoveryV1().EndpointSlices(sandbox.InstallNamespace)
	slice, err := api.Get(ctx, sandbox.InstallName, metav1.GetOptions{})
	w.Must(err)
	w.Must(api.Delete(ctx, slice.Name, metav1.DeleteOptions{}))
	slice.ResourceVersion, slice.AddressType = "", discoveryv1.AddressTypeFQDN
	_, err = api.Create(ctx, slice, metav1.CreateOptions{})
	w.Must(err)
}

// SetWebhooksBlocked makes the installed Service lead to no endpoint, or restores it.
func (w *World) SetWebhooksBlocked(isBlocked bool) error {
	portName := "admission"
	if isBlocked {
		portName = "blocked"
	}
	patch := fmt.Appendf(nil, `[{"op": "replace", "path": "/spec/ports/0/name", "value": %q}]`, portName)
	_, err := w.Client.CoreV1().Services(sandbox.InstallNamespace).
		Patch(w.T.Context(), sandbox.InstallName, types.JSONPatchType, patch, metav1.PatchOptions{})
	return err
}
