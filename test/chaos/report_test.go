package chaos

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"gpusched.io/gpusched/internal/audit"
	"gpusched.io/gpusched/internal/sandbox"
)

// maxHistoryLineCount limits the object history in the test's output. The output directory has all of it.
const maxHistoryLineCount = 200

var workloadIDPattern = regexp.MustCompile(`\bw\d{3,}\b`)

func (e *environment) joinFailures() error {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	return errors.Join(e.failures...)
}

// reportFailure prints the failures, the actions and the history of the workloads that the failures name.
// It keeps the whole history and the schedulers' logs in bin/chaos.
func (e *environment) reportFailure() {
	files := map[string]string{"kube-apiserver.log": e.APIServer().Log()}
	for _, r := range e.listReplicas() {
		// Kill reports a panic or a data race.
		e.recordFailure(r.Kill())
		files[r.name+".log"] = r.Log()
	}
	failure := e.joinFailures()
	if failure == nil && !e.T.Failed() {
		return
	}
	workloadIDs := workloadIDPattern.FindAllString(fmt.Sprint(failure), -1)
	var history, relevantHistory []string
	for _, change := range e.recorder.Changes() {
		line := formatChange(change)
		history = append(history, line)
		if slices.Contains(workloadIDs, getWorkloadID(change.Object.GetName())) {
			relevantHistory = append(relevantHistory, line)
		}
	}
	files["failures.log"] = fmt.Sprintln(failure)
	files["actions.log"], files["history.log"] = strings.Join(e.actionLog, "\n"), strings.Join(history, "\n")
	outputDirectory, err := writeFiles(fmt.Sprint("seed-", e.seed), files)
	if err != nil {
		e.T.Error(err)
	}
	e.T.Logf("actions:\n%s", files["actions.log"])
	e.T.Logf("history of the workloads named below:\n%s",
		strings.Join(relevantHistory[:min(len(relevantHistory), maxHistoryLineCount)], "\n"))
	e.T.Errorf("seed %d failed. Logs are in %s. To run it again: make chaos FIRST_SEED=%[1]d SEEDS=1 ROUNDS=%[3]d\n%v",
		e.seed, outputDirectory, *roundCount, failure)
}

func writeFiles(directoryName string, files map[string]string) (outputDirectory string, err error) {
	root, err := sandbox.RepoRoot()
	if err != nil {
		return "", err
	}
	outputDirectory = filepath.Join(root, "bin", "chaos", directoryName)
	err = errors.Join(os.RemoveAll(outputDirectory), os.MkdirAll(outputDirectory, 0o755))
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(outputDirectory, name), []byte(content), 0o644))
	}
	return outputDirectory, err
}

// formatTime uses the layout of the schedulers' logs.
func formatTime(t time.Time) string { return t.Format("15:04:05.000") }

func formatChange(change audit.Change) string {
	var fields []string
	switch o := change.Object.(type) {
	case *v1.Pod:
		fields = formatPod(o)
	case *resourceapi.ResourceClaim:
		if allocation := o.Status.Allocation; allocation != nil {
			for _, result := range allocation.Devices.Results {
				fields = append(fields, result.Pool+"/"+result.Device)
			}
		}
		for _, consumer := range o.Status.ReservedFor {
			fields = append(fields, "reservedFor="+consumer.Name)
		}
		fields = append(fields, o.Finalizers...)
	case *v1.Node:
		fields = append(fields, fmt.Sprint("unschedulable=", o.Spec.Unschedulable))
	case *v1.Event:
		fields = append(fields, o.Reason, o.Message)
	case *audit.PodGroup:
		fields = append(fields, fmt.Sprint("minMember=", o.Spec.MinMember))
	}
	for name, value := range change.Object.GetAnnotations() {
		if strings.HasPrefix(name, "gpusched.io/") {
			fields = append(fields, name+"="+value)
		}
	}
	if change.Deleted {
		fields = []string{"DELETED"}
	} else if change.Object.GetDeletionTimestamp() != nil {
		fields = append(fields, "TERMINATING")
	}
	_, kind, _ := strings.Cut(fmt.Sprintf("%T", change.Object), ".")
	return fmt.Sprintf("%s %d %s %s %s",
		formatTime(change.Time), change.Revision, kind, change.Object.GetName(), strings.Join(fields, " "))
}

func formatPod(pod *v1.Pod) []string {
	fields := []string{string(pod.Status.Phase), "node=" + pod.Spec.NodeName}
	if pod.Status.NominatedNodeName != "" {
		fields = append(fields, "nominated="+pod.Status.NominatedNodeName)
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Reason != "" {
			fields = append(fields, fmt.Sprintf("%s=%q", condition.Reason, condition.Message))
		}
	}
	return fields
}
