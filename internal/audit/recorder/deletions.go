package recorder

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"gpusched.io/gpusched/internal/audit"
)

// auditPolicy logs a request before it is served, so no deletion commits unlogged when the server is killed.
const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules:
- {level: Metadata, verbs: [delete], resources: [{resources: [pods]}]}
- {level: Metadata, verbs: [create], resources: [{resources: [pods/eviction]}]}
`

// DeletionLog is the API server's audit log of requests to delete or evict a pod. A pod does not record
// which client deleted it.
type DeletionLog struct {
	// APIServerFlags enable the log.
	APIServerFlags []string
	path           string
}

// NewDeletionLog writes an audit policy to directory, where the log will also be.
func NewDeletionLog(directory string) (DeletionLog, error) {
	policyPath, logPath := filepath.Join(directory, "audit-policy.yaml"), filepath.Join(directory, "pod-deletions.log")
	flags := []string{"--audit-policy-file=" + policyPath, "--audit-log-path=" + logPath, "--audit-log-mode=blocking"}
	return DeletionLog{APIServerFlags: flags, path: logPath}, os.WriteFile(policyPath, []byte(auditPolicy), 0o600)
}

// ReadRequests returns the value of audit.History.DeleteRequests.
func (l DeletionLog) ReadRequests(schedulerUsername string) (map[string][]audit.DeleteRequest, error) {
	log, err := os.ReadFile(l.path)
	if err != nil {
		return nil, err
	}
	requests := map[string][]audit.DeleteRequest{}
	// The last line is incomplete while the server appends it.
	for line := range bytes.Lines(log[:bytes.LastIndexByte(log, '\n')+1]) {
		var event auditv1.Event
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, fmt.Errorf("%s: %w", l.path, err)
		}
		podKey := event.ObjectRef.Namespace + "/" + event.ObjectRef.Name
		requests[podKey] = append(requests[podKey], audit.DeleteRequest{
			Time: event.RequestReceivedTimestamp.Time, FromScheduler: event.User.Username == schedulerUsername,
		})
	}
	return requests, nil
}
