package leadership

import (
	"errors"
	"net/http"
)

// termTransport refuses every request but GET while Term.CheckDeadline fails.
type termTransport struct {
	next http.RoundTripper
	term *Term
}

// WrapTransport is a transport.WrapperFunc for every client of the scheduler except the leader elector's.
func (t *Term) WrapTransport(next http.RoundTripper) http.RoundTripper { return termTransport{next, t} }

// RoundTrip implements http.RoundTripper.
func (t termTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		if err := t.term.CheckDeadline(); err != nil {
			if request.Body != nil {
				err = errors.Join(err, request.Body.Close())
			}
			return nil, err
		}
	}
	return t.next.RoundTrip(request)
}

// WrappedRoundTripper implements net.RoundTripperWrapper, through which client-go closes idle connections.
func (t termTransport) WrappedRoundTripper() http.RoundTripper { return t.next }
