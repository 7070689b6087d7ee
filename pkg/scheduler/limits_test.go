package scheduler

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"
)

func TestTruncateMessage(t *testing.T) {
	if short := strings.Repeat("a", maxMessageBytes); truncateMessage(short) != short {
		t.Error("a message within the limit was changed")
	}
	got := truncateMessage("a" + strings.Repeat("é", maxMessageBytes))
	if len(got) > maxMessageBytes || !utf8.ValidString(got) || !strings.HasSuffix(got, "é ...") {
		t.Errorf("got %d bytes that end in %q", len(got), got[len(got)-10:])
	}
}

func TestLivenessFailsWhenTheCheckTimesOut(t *testing.T) {
	for _, tc := range []struct {
		path    string
		isStuck bool
		want    int
	}{
		{"/livez", false, http.StatusOK},
		{"/livez", true, http.StatusInternalServerError},
		{"/healthz", true, http.StatusInternalServerError},
		{"/metrics", true, http.StatusOK},
	} {
		check := func(ctx context.Context) error {
			if !tc.isStuck {
				return nil
			}
			<-ctx.Done()
			return context.Cause(ctx)
		}
		endpoint := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
		checks := map[string][]healthCheck{"/livez": {check}, "/healthz": {check}}
		handler := filters.WithAuthorization(endpoint, withHealthChecks(nil, checks, time.Millisecond), scheme.Codecs)
		response := httptest.NewRecorder()
		filters.WithRequestInfo(handler, &request.RequestInfoFactory{}).
			ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, tc.path, nil))
		if response.Code != tc.want {
			t.Errorf("%s with isStuck=%t: got status %d, want %d", tc.path, tc.isStuck, response.Code, tc.want)
		}
	}
}
