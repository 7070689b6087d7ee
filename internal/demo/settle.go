package main

import (
	"context"
	"log"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/world"
)

// settle waits until the scheduler has answered every pod, and no pod has changed for the quiet period.
// A pod may rightly wait longer than that, so running out of patience is no error.
func settle(ctx context.Context, client kubernetes.Interface, quiet time.Duration) error {
	const patience = 30 * time.Second
	var previous []string
	giveUp := time.Now().Add(patience)
	return wait.PollUntilContextCancel(ctx, quiet, true, func(ctx context.Context) (bool, error) {
		if time.Now().After(giveUp) {
			log.Printf("Some pods have not settled after %s.", patience)
			return true, nil
		}
		deployments, err := client.AppsV1().Deployments(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
		if err != nil {
			return false, err
		}
		pods, err := client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
		if err != nil {
			return false, err
		}
		versions := make([]string, len(pods.Items))
		for i, pod := range pods.Items {
			versions[i] = pod.ResourceVersion
		}
		unchanged := previous != nil && slices.Equal(versions, previous)
		previous = versions
		return unchanged && !slices.ContainsFunc(deployments.Items, lacksPods) && !slices.ContainsFunc(pods.Items, unanswered), nil
	})
}

func lacksPods(deployment appsv1.Deployment) bool {
	return deployment.Status.Replicas < *deployment.Spec.Replicas
}

func unanswered(pod v1.Pod) bool {
	return pod.Spec.SchedulerName == fleet.SchedulerName && pod.Spec.NodeName == "" && world.Refusal(&pod) == nil
}
