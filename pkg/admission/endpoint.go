package admission

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	registrationv1 "k8s.io/api/admissionregistration/v1"
)

// Endpoint says how the API server reaches the leader: by a URL outside a cluster, or through a Service inside one.
type Endpoint struct {
	url             *url.URL
	namespace, name string
	address         net.IP
	port            uint16
}

// AddFlags binds the endpoint to command-line flags.
func (e *Endpoint) AddFlags(flags *pflag.FlagSet) {
	flags.Func("admission-url", "Outside a cluster: listen at this `https://HOST:PORT` while leading, and register the webhooks there.", func(value string) (err error) {
		e.url, err = url.Parse(strings.TrimSuffix(value, "/"))
		if err != nil || e.url.Scheme != "https" || e.url.Hostname() == "" || e.url.String() != "https://"+e.url.Host {
			return errors.New("want https://HOST:PORT")
		}
		return nil
	})
	flags.Func("admission-service", "Inside a cluster: register the webhooks at the Service `NAMESPACE/NAME`, which has no selector, and keep its EndpointSlice of the same name pointing at the leader.", func(value string) error {
		if e.namespace, e.name, _ = strings.Cut(value, "/"); e.namespace == "" || e.name == "" {
			return errors.New("want NAMESPACE/NAME")
		}
		return nil
	})
	flags.IPVar(&e.address, "admission-address", nil, "With --admission-service: this pod's IP address.")
	flags.Uint16Var(&e.port, "admission-port", 9443, "With --admission-service: the port to listen on.")
}

// Validate checks that the flags go together.
func (e *Endpoint) Validate() error {
	switch {
	case e.url != nil && e.name != "":
		return errors.New("--admission-url and --admission-service exclude each other")
	case e.name != "" && e.address == nil:
		return errors.New("--admission-service needs --admission-address")
	}
	return nil
}

// IsSet is false if the scheduler is to run without webhooks.
func (e *Endpoint) IsSet() bool { return e.url != nil || e.name != "" }

func (e *Endpoint) serverName() string {
	if e.url != nil {
		return e.url.Hostname()
	}
	return fmt.Sprintf("%s.%s.svc", e.name, e.namespace)
}

func (e *Endpoint) listenAddress() string {
	if e.url != nil {
		return net.JoinHostPort(e.url.Hostname(), cmp.Or(e.url.Port(), "443"))
	}
	return net.JoinHostPort(e.address.String(), strconv.Itoa(int(e.port)))
}

func (e *Endpoint) clientConfig(path string, authority []byte) registrationv1.WebhookClientConfig {
	if e.url != nil {
		return registrationv1.WebhookClientConfig{CABundle: authority, URL: new(e.url.String() + path)}
	}
	return registrationv1.WebhookClientConfig{CABundle: authority, Service: &registrationv1.ServiceReference{Namespace: e.namespace, Name: e.name, Path: &path}}
}
