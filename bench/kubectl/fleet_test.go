package kubectl

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	etcd "go.etcd.io/etcd/client/v3"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

func machine(name string) fleet.Machine { return fleet.H100(name, podsPerNode) }

// nodeName has one length for all nodes, so that one can replace another in an encoded object.
func nodeName(number int) string { return fmt.Sprintf("node-%06d", number) }

// busyFleet creates one node with its pods through the API server, and the others as copies in etcd, which is far quicker.
func busyFleet(b *testing.B) *world.World {
	w := world.NewWith(b, sandbox.Options{}, machine(nodeName(0)))
	w.Must(occupy(b.Context(), w.Cluster, nodeName(0)))
	w.Must(w.StopAPIServer())
	w.Must(copyFirstNode(b.Context(), w.EtcdURL()))
	w.Must(w.StartAPIServer(b.Context()))
	return w
}

var uuidStart = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}-[0-9a-f]{4}-)`)

func copyFirstNode(ctx context.Context, url string) error {
	store, err := etcd.NewFromURL(url)
	if err != nil {
		return err
	}
	stored, err := store.Get(ctx, "/registry/", etcd.WithPrefix())
	if err != nil {
		return errors.Join(err, store.Close())
	}
	// A copy's UUIDs start with its number, so that they are its own and still refer to each other.
	originals := map[string]string{}
	for _, pair := range stored.Kvs {
		if key := string(pair.Key); strings.Contains(key, nodeName(0)) {
			originals[key] = uuidStart.ReplaceAllString(string(pair.Value), "<number>$1")
		}
	}
	numbers := make([]int, *nodes-1)
	for i := range numbers {
		numbers[i] = i + 1
	}
	err = sandbox.InParallel(ctx, numbers, func(ctx context.Context, number int) error {
		renumber := strings.NewReplacer(nodeName(0), nodeName(number), "<number>", fmt.Sprintf("%08x", number))
		var writes []etcd.Op
		for key, value := range originals {
			writes = append(writes, etcd.OpPut(renumber.Replace(key), renumber.Replace(value)))
		}
		_, err := store.Txn(ctx).Then(writes...).Commit()
		return err
	})
	return errors.Join(err, store.Close())
}

// occupy gives a GPU each to six of a node's pods, so that two stay free.
func occupy(ctx context.Context, cluster *sandbox.Cluster, node string) error {
	const withGPUs = 6
	claims := cluster.Client.ResourceV1().ResourceClaims(world.Namespace)
	for i := range podsPerNode {
		name := fmt.Sprint(node, "-", i)
		pod := fleet.Pod(name, fleet.OnNode(node))
		if i < withGPUs {
			fleet.WithClaim(name)(pod)
		}
		pod, err := cluster.Client.CoreV1().Pods(world.Namespace).Create(ctx, pod, metav1.CreateOptions{})
		if err != nil {
			return err
		} else if i >= withGPUs {
			continue
		}
		claim, err := claims.Create(ctx, fleet.Claim(name, fleet.GPUs(1)), metav1.CreateOptions{})
		if err != nil {
			return err
		}
		claim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: name, UID: pod.UID}}
		claim.Status.Allocation = &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{Results: []resourceapi.DeviceRequestAllocationResult{
			{Request: claim.Spec.Devices.Requests[0].Name, Driver: fleet.NVIDIADriver, Pool: node, Device: fmt.Sprint("gpu-", i)},
		}}}
		if _, err := claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	return nil
}
