package live

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
)

// replacementIdleFactor leaves planning at most a twentieth of the time, since no scheduling cycle runs beside it.
const replacementIdleFactor = 19

// replacePods deletes the unbound pods that cannot run, if their controllers would create pods that can.
func (c *Controller) replacePods(ctx context.Context, recorder events.EventRecorder) {
	start := time.Now()
	replacements := c.Admitter.PlanReplacements(ctx, start)
	idleTime := replacementIdleFactor * time.Since(start)
	defer time.Sleep(idleTime)
	for _, replacement := range replacements {
		pod := replacement.Pod
		// A Binding changes the resourceVersion, so this never deletes a bound pod.
		options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion}}
		if err := c.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, options); err != nil {
			if unlessOutdated(err) != nil && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Could not delete a pending pod; will try again", "pod", klog.KObj(pod))
			}
			continue
		}
		c.Ledger.RecordReplacement(pod, time.Now())
		replacementCounter.Inc()
		destination := "no SpreadPolicy restricts its replacement"
		if replacement.Target != "" {
			destination = "target " + replacement.Target + " can take its replacement"
		}
		klog.FromContext(ctx).Info("Deleted a pending pod so that its controller replaces it",
			"pod", klog.KObj(pod), "target", replacement.Target)
		owner := metav1.GetControllerOfNoCopy(pod)
		regarding := &v1.ObjectReference{
			APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: pod.Namespace, Name: owner.Name, UID: owner.UID,
		}
		recorder.Eventf(regarding, pod, v1.EventTypeNormal, "SpreadReplaced", "Deleting",
			"Deleted pending pod %s, which cannot run where it may go; %s", pod.Name, destination)
	}
}
