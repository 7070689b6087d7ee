package sandbox

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/kubernetes/pkg/probe"
)

// podSyncInterval replaces the periodSeconds of readiness probes too.
const podSyncInterval = 200 * time.Millisecond

// PodRunner is the kubelet for the scheduler's own pods. It runs each as a process with the pod's args,
// ServiceAccount and ConfigMap volumes, on an address of its own in 127.0.0.0/8, which requires Linux.
// It runs only readiness probes, and restarts nothing: Cluster.Stop reports a process that exited by itself.
type PodRunner struct {
	cluster   *Cluster
	namespace string
	// binaries maps an image to its executable.
	binaries    map[string]string
	probeClient *http.Client
	containers  map[types.UID]*container

	cancel  context.CancelFunc
	running sync.WaitGroup
	// errs is accessed only by the sync goroutine until running is done.
	errs []error
}

type container struct {
	process *Process
	podIP   string
	// killDeadline is zero until the process has been sent SIGTERM.
	killDeadline time.Time
}

// StartPodRunner runs the pods of namespace, and starts Cluster.Kubelet for those of all other namespaces.
// Options.Kubelet must be false. binaries maps each image to an executable that takes kube-scheduler's flags.
func (c *Cluster) StartPodRunner(namespace string, binaries map[string]string) (*PodRunner, error) {
	if c.Kubelet != nil {
		return nil, errors.New("StartPodRunner requires Options.Kubelet to be false")
	}
	config := rest.CopyConfig(c.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return namespaceFilter{next, namespace} })
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	if c.Kubelet, err = startKubelet(client); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	r := &PodRunner{
		cluster: c, namespace: namespace, binaries: binaries, containers: map[types.UID]*container{}, cancel: cancel,
		// Like the kubelet, it does not verify the certificate, which the scheduler signs itself.
		probeClient: &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}},
	}
	r.running.Go(func() { wait.UntilWithContext(ctx, r.syncPods, podSyncInterval) })
	return r, nil
}

// namespaceFilter excludes one namespace from cluster-wide lists and watches of pods.
type namespaceFilter struct {
	next      http.RoundTripper
	namespace string
}

func (f namespaceFilter) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Path == "/api/v1/pods" {
		request = request.Clone(request.Context())
		query := request.URL.Query()
		query.Set("fieldSelector", query.Get("fieldSelector")+",metadata.namespace!="+f.namespace)
		request.URL.RawQuery = query.Encode()
	}
	return f.next.RoundTrip(request)
}

// Stop ends the synchronization, and leaves the processes to Cluster.Stop. It reports each pod that could
// not be started, or that exceeded its termination grace period.
func (r *PodRunner) Stop() error {
	r.cancel()
	r.running.Wait()
	return errors.Join(r.errs...)
}

func (r *PodRunner) syncPods(ctx context.Context) {
	pods, err := r.cluster.Client.CoreV1().Pods(r.namespace).
		List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName!="})
	if err != nil {
		r.recordError(ctx, err)
		return
	}
	for _, pod := range pods.Items {
		if err := r.syncPod(ctx, &pod); err != nil {
			r.recordError(ctx, fmt.Errorf("pod %s: %w", pod.Name, err))
		}
	}
}

// recordError ignores the errors that concurrent writes cause, which the next synchronization retries.
func (r *PodRunner) recordError(ctx context.Context, err error) {
	isDuplicate := slices.ContainsFunc(r.errs, func(other error) bool { return other.Error() == err.Error() })
	if ctx.Err() == nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && !isDuplicate {
		r.errs = append(r.errs, err)
	}
}

func (r *PodRunner) syncPod(ctx context.Context, pod *v1.Pod) (err error) {
	current := r.containers[pod.UID]
	if pod.DeletionTimestamp != nil {
		return r.terminatePod(ctx, pod, current)
	}
	if current == nil {
		if current, err = r.startContainer(ctx, pod); err != nil {
			return err
		}
		r.containers[pod.UID] = current
	}
	ready := v1.ConditionFalse
	if r.probeReadiness(ctx, &pod.Spec.Containers[0], current.podIP) {
		ready = v1.ConditionTrue
	}
	isReported := slices.ContainsFunc(pod.Status.Conditions, func(condition v1.PodCondition) bool {
		return condition.Type == v1.PodReady && condition.Status == ready
	})
	if isReported {
		return nil
	}
	pod.Status.PodIP, pod.Status.PodIPs = current.podIP, []v1.PodIP{{IP: current.podIP}}
	return r.cluster.Kubelet.setPhase(ctx, pod, v1.PodRunning, ready)
}

// terminatePod removes the pod once its process has exited. current is nil if none was started.
func (r *PodRunner) terminatePod(ctx context.Context, pod *v1.Pod, current *container) error {
	gracePeriod := time.Duration(*pod.Spec.TerminationGracePeriodSeconds) * time.Second
	switch {
	case current == nil || !current.process.IsRunning():
		return r.cluster.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
	case current.killDeadline.IsZero():
		current.killDeadline = time.Now().Add(gracePeriod)
		current.process.exitExpected.Store(true)
		return current.process.cmd.Process.Signal(syscall.SIGTERM)
	case time.Now().After(current.killDeadline):
		return errors.Join(fmt.Errorf("still running %s after SIGTERM", gracePeriod), current.process.Kill())
	}
	return nil
}

func (r *PodRunner) startContainer(ctx context.Context, pod *v1.Pod) (*container, error) {
	spec := pod.Spec.Containers[0]
	binary, exists := r.binaries[spec.Image]
	if !exists {
		return nil, fmt.Errorf("no binary for image %s", spec.Image)
	}
	podDirectory := r.cluster.path(string(pod.UID))
	replacements, err := r.writeVolumes(ctx, pod, podDirectory)
	if err != nil {
		return nil, err
	}
	// KubeconfigFor writes to the same path for each pod of a ServiceAccount.
	sharedPath, err := r.cluster.KubeconfigFor(ctx, pod.Namespace, pod.Spec.ServiceAccountName)
	if err != nil {
		return nil, err
	}
	kubeconfig := podDirectory + ".kubeconfig"
	if err := os.Rename(sharedPath, kubeconfig); err != nil {
		return nil, err
	}
	podIP := net.IPv4(127, 1+rand.N[byte](254), rand.N[byte](255), 1+rand.N[byte](254)).String()
	for _, variable := range spec.Env {
		from := variable.ValueFrom
		if from == nil || from.FieldRef == nil || from.FieldRef.FieldPath != "status.podIP" {
			return nil, fmt.Errorf("environment variable %s: only status.podIP is supported", variable.Name)
		}
		replacements = append(replacements, "$("+variable.Name+")", podIP)
	}
	// These flags replace the pod's network namespace and in-cluster configuration.
	command := []string{
		binary, "--bind-address=" + podIP, "--kubeconfig=" + kubeconfig,
		"--authentication-kubeconfig=" + kubeconfig, "--authorization-kubeconfig=" + kubeconfig,
	}
	replacer := strings.NewReplacer(replacements...)
	for _, arg := range spec.Args {
		command = append(command, replacer.Replace(arg))
	}
	process, err := r.cluster.launch(schedulerProcess, 0, command...)
	return &container{process: process, podIP: podIP}, err
}

// writeVolumes writes each mounted ConfigMap under podDirectory, and returns pairs of mount path and directory.
func (r *PodRunner) writeVolumes(ctx context.Context, pod *v1.Pod, podDirectory string) (pairs []string, err error) {
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		index := slices.IndexFunc(pod.Spec.Volumes, func(volume v1.Volume) bool { return volume.Name == mount.Name })
		source := pod.Spec.Volumes[index].ConfigMap
		if source == nil {
			return nil, fmt.Errorf("volume %s: only ConfigMaps are supported", mount.Name)
		}
		configMap, err := r.cluster.Client.CoreV1().ConfigMaps(pod.Namespace).Get(ctx, source.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		directory := filepath.Join(podDirectory, mount.Name)
		if err := os.MkdirAll(directory, 0o700); err != nil {
			return nil, err
		}
		for key, content := range configMap.Data {
			if err := os.WriteFile(filepath.Join(directory, key), []byte(content), 0o600); err != nil {
				return nil, err
			}
		}
		pairs = append(pairs, mount.MountPath, directory)
	}
	return pairs, nil
}

func (r *PodRunner) probeReadiness(ctx context.Context, spec *v1.Container, podIP string) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(spec.ReadinessProbe.TimeoutSeconds)*time.Second)
	defer cancel()
	action := spec.ReadinessProbe.HTTPGet
	port, err := probe.ResolveContainerPort(action.Port, spec)
	if err != nil {
		r.recordError(ctx, err)
		return false
	}
	url := strings.ToLower(string(action.Scheme)) + "://" + net.JoinHostPort(podIP, strconv.Itoa(port)) + action.Path
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		r.recordError(ctx, err)
		return false
	}
	response, err := r.probeClient.Do(request)
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}
