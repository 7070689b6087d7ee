// Package admission serves the scheduler's webhooks, and registers them with the API server.
package admission

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"

	"gpusched.io/gpusched/pkg/leadership"
)

const (
	maxReviewBytes = 16 << 20
	// maxReviewTimeout is the longest timeout that a webhook's entry may have.
	maxReviewTimeout = 30 * time.Second
)

// Webhook is one webhook of the scheduler.
type Webhook struct {
	// Name is the first label of its name in the configuration.
	Name     string
	Mutating bool
	Rule     registrationv1.RuleWithOperations
	// Conditions keep requests that do not concern the webhook from being sent at all.
	Conditions []registrationv1.MatchCondition
	// ListEntries returns what to register now, given an entry that fails open. Sync calls it.
	ListEntries func(Entry) []Entry
	// AnswersDuringTakeover gives verdicts before the scheduler has caught up with the cluster.
	AnswersDuringTakeover bool
	// VerifiesLeadership makes each verdict wait for a read of the Lease that shows this replica's term.
	VerifiesLeadership bool
	// Review must have no side effects on a dry run.
	Review ReviewFunc
}

// ReviewFunc gives the verdict on a request.
type ReviewFunc func(context.Context, *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse

// FormatCELList returns a CEL literal for a list of strings.
func FormatCELList(values []string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = strconv.Quote(value)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// Allow is the response that admits a request as it is.
func Allow() *admissionv1.AdmissionResponse { return &admissionv1.AdmissionResponse{Allowed: true} }

// Deny refuses a request with 403. On 409, kube-scheduler would retry five times at once.
func Deny(err error) *admissionv1.AdmissionResponse {
	return &admissionv1.AdmissionResponse{Result: &metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: err.Error()}}
}

// Server runs on the leader only. Its key never leaves memory, so once a new
// leader has registered, the API server no longer believes the old one.
type Server struct {
	client   kubernetes.Interface
	endpoint Endpoint
	term     *leadership.Term
	ready    func() bool
	webhooks []Webhook

	authority     []byte
	secrets       pathSecrets
	state         syncState
	lastProbeName atomic.Pointer[string]
}

// NewServer returns a server that gives verdicts only during term, which may be nil, and once ready returns true.
func NewServer(client kubernetes.Interface, endpoint Endpoint, term *leadership.Term, ready func() bool) *Server {
	return &Server{client: client, endpoint: endpoint, term: term, ready: ready, secrets: pathSecrets{key: rand.Text()}}
}

// IsReady tells whether every webhook gives verdicts.
func (s *Server) IsReady() bool { return s.ready() }

// Add must be called before Listen.
func (s *Server) Add(webhook Webhook) { s.webhooks = append(s.webhooks, webhook) }

// Listen serves in the background until the context ends. It must precede Sync.
func (s *Server) Listen(ctx context.Context) error {
	pair, err := selfSigned(s.endpoint.serverName())
	if err != nil {
		return err
	}
	s.authority = pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: pair.Certificate[0]})
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", s.endpoint.listenAddress())
	if err != nil {
		return fmt.Errorf("serve webhooks: %w", err)
	}
	mux := http.NewServeMux()
	for _, webhook := range append([]Webhook{s.newProbeWebhook()}, s.webhooks...) {
		mux.Handle("POST /"+webhook.Name+"/{secret}", s.newHandler(webhook))
	}
	server := &http.Server{
		Handler: mux, ReadHeaderTimeout: 10 * time.Second, Protocols: new(http.Protocols),
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12},
	}
	// The API server offers HTTP/2 only to a loopback URL, and a call then takes longer.
	server.Protocols.SetHTTP1(true)
	context.AfterFunc(ctx, func() { _ = server.Close() }) // The process is ending.
	go s.secrets.watchForPauses(ctx)
	go func() {
		if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
			klog.FromContext(ctx).Error(err, "The webhooks are no longer served")
		}
	}()
	return nil
}

// checkAuthority returns why this replica must give no verdict for webhook, or nil.
func (s *Server) checkAuthority(ctx context.Context, webhook Webhook) error {
	if !webhook.AnswersDuringTakeover && !s.ready() {
		return errors.New("the scheduler is still catching up with the cluster")
	}
	if err := s.term.CheckDeadline(); err != nil || !webhook.VerifiesLeadership {
		return err
	}
	return s.term.Verify(ctx)
}

func (s *Server) newHandler(webhook Webhook) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !s.secrets.isValid(webhook.Name, r.PathValue("secret")) {
			http.NotFound(w, r)
			return
		}
		defer func() {
			if r.Context().Err() != nil {
				s.secrets.markExposed()
			}
		}()
		// No verdict, so that the webhook's failure policy decides.
		if err := s.checkAuthority(r.Context(), webhook); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReviewBytes)).Decode(&review); err != nil || review.Request == nil {
			http.Error(w, fmt.Sprintf("not an AdmissionReview with a request: %v", err), http.StatusBadRequest)
			return
		}
		// The API server names the timeout of the entry that it calls.
		timeout, err := time.ParseDuration(r.URL.Query().Get("timeout"))
		if err != nil {
			timeout = maxReviewTimeout
		}
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()
		response := webhook.Review(ctx, review.Request)
		response.UID = review.Request.UID
		w.Header().Set("Content-Type", "application/json")
		if err := json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response}); err != nil {
			klog.FromContext(r.Context()).Error(err, "Could not answer the API server", "webhook", webhook.Name)
		}
	}
}
