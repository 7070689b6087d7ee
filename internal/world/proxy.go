package world

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"sync/atomic"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Interceptor stands between a scheduler and the API server. It calls forward to let a request through.
type Interceptor func(w http.ResponseWriter, r *http.Request, forward http.Handler)

// Proxy injects faults into one client's requests.
type Proxy struct {
	// Flag makes a scheduler use the proxy.
	Flag      string
	server    *httptest.Server
	intercept atomic.Pointer[Interceptor]
}

// Proxy forwards everything until told otherwise. It passes on the credentials of the given kubeconfig.
func (w *World) Proxy(kubeconfig string) *Proxy {
	w.T.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	w.Must(err)
	target, err := url.Parse(config.Host)
	w.Must(err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport, err = rest.TransportFor(config)
	w.Must(err)
	forward.FlushInterval = -1
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) {
		http.Error(w, err.Error(), http.StatusBadGateway)
	}

	p := &Proxy{}
	p.Intercept(nil)
	p.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*p.intercept.Load())(w, r, forward) }))
	p.server.EnableHTTP2 = true
	p.server.StartTLS()
	w.T.Cleanup(func() {
		w.Must(p.server.Config.Close())
		p.server.Close()
	})

	raw, err := clientcmd.LoadFromFile(kubeconfig)
	w.Must(err)
	for _, cluster := range raw.Clusters {
		cluster.Server, cluster.CertificateAuthority, cluster.TLSServerName = p.server.URL, "", ""
		cluster.CertificateAuthorityData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})
	}
	path := filepath.Join(w.T.TempDir(), "kubeconfig")
	w.Must(clientcmd.WriteToFile(*raw, path))
	p.Flag = "--kubeconfig=" + path
	return p
}

// Intercept replaces the interceptor. With nil, everything is forwarded.
func (p *Proxy) Intercept(intercept Interceptor) {
	if intercept == nil {
		intercept = func(w http.ResponseWriter, r *http.Request, forward http.Handler) { forward.ServeHTTP(w, r) }
	}
	p.intercept.Store(&intercept)
}

// Disconnect cuts every request and watch that is under way.
func (p *Proxy) Disconnect() { p.server.CloseClientConnections() }
