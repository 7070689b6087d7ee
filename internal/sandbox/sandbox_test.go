package sandbox_test

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
)

func TestCluster(t *testing.T) {
	cluster := sandbox.StartForTest(t, sandbox.Options{Controllers: true, Kubelet: true})
	for _, step := range []struct {
		name string
		run  func(*testing.T, *sandbox.Cluster)
	}{
		{"reports its true version", testVersion},
		{"runs pods on every kind of machine", testEveryMachine},
		{"holds a termination", testHeldTermination},
		{"applies a custom resource after its definition", testCustomResource},
		{"limits a service account to its roles", testServiceAccount},
		{"keeps objects across an API server restart", testRestart},
	} {
		t.Run(step.name, func(t *testing.T) { step.run(t, cluster) })
	}
}

func testVersion(t *testing.T, cluster *sandbox.Cluster) {
	info, err := cluster.Client.Discovery().ServerVersion()
	must(t, err)
	goMod, err := os.ReadFile("../../go.mod")
	must(t, err)
	if !strings.Contains(string(goMod), "k8s.io/kubernetes "+info.GitVersion+"\n") {
		t.Errorf("server version %s is not the one in go.mod", info.GitVersion)
	}
}

func testEveryMachine(t *testing.T, cluster *sandbox.Cluster) {
	ctx := t.Context()
	cases := []struct {
		machine fleet.Machine
		needs   []fleet.Part
	}{
		{fleet.H100("h100", 8), []fleet.Part{fleet.GPUs(2).Tolerating("unhealthy"), fleet.Match(fleet.PCIeRoot)}},
		{fleet.A100("a100", 4), []fleet.Part{fleet.FirstAvailable("any", fleet.AMDGPUs(1), fleet.GPUs(1).All())}},
		{fleet.SharedH100("shared", 1), []fleet.Part{fleet.MemoryShare("40Gi"), fleet.MemoryShare("40Gi").Named("second")}},
		{fleet.MIGH100("mig", 9), []fleet.Part{fleet.MIG("3g.40gb", 2), fleet.Distinct(fleet.ParentUUID)}},
		{fleet.MI300X("mi300x", 8), []fleet.Part{fleet.AMDGPUs(8)}},
		{fleet.A100WithNICs("aws"), []fleet.Part{fleet.GPUNICPairs(4)}},
		{fleet.H100WithNICs("rails"), []fleet.Part{fleet.GPUNICPairs(8)}},
		{fleet.GB200("gb200"), []fleet.Part{fleet.GPUs(4), fleet.NICs(8)}},
		{fleet.DevicePlugin("plugin", "amd.com/gpu", 8, map[string]string{"pool": "amd"}), nil},
		{fleet.CPUOnly("cpu"), nil},
	}
	must(t, cluster.AddClasses(ctx))
	for _, c := range cases {
		name := c.machine.Node.Name
		pod := fleet.Pod(name, fleet.WithTemplate(name), fleet.WithScheduler(v1.DefaultSchedulerName))
		pod.Spec.NodeSelector = map[string]string{v1.LabelHostname: name}
		must(t, cluster.AddMachines(ctx, c.machine))
		must(t, cluster.Apply(ctx, fleet.Template(name, c.needs...), pod))
	}
	scheduler, err := cluster.StartStockScheduler()
	must(t, err)
	for _, c := range cases {
		waitForPod(t, cluster, c.machine.Node.Name, isRunning)
	}

	must(t, scheduler.WaitReady(ctx))
	metrics, err := scheduler.Get(ctx, "/metrics")
	must(t, err)
	if !strings.Contains(string(metrics), "scheduler_schedule_attempts_total") {
		t.Error("the scheduler's metrics count no attempts")
	}
	usage, err := scheduler.Usage()
	must(t, err)
	if usage.CPU <= 0 || usage.RSS < 1<<20 || usage.PeakRSS < usage.RSS {
		t.Errorf("implausible usage %+v", usage)
	}
	must(t, scheduler.Stop())
}

func testHeldTermination(t *testing.T, cluster *sandbox.Cluster) {
	pods := cluster.Client.CoreV1().Pods(metav1.NamespaceDefault)
	release := cluster.Kubelet.HoldTermination(metav1.NamespaceDefault, "slow")
	for _, name := range []string{"slow", "quick"} {
		must(t, cluster.Apply(t.Context(), fleet.Pod(name, fleet.OnNode("anywhere"))))
		waitForPod(t, cluster, name, isRunning)
		must(t, pods.Delete(t.Context(), name, metav1.DeleteOptions{}))
	}
	waitForPod(t, cluster, "quick", isGone)
	if slow, err := pods.Get(t.Context(), "slow", metav1.GetOptions{}); !isRunning(slow, err) {
		t.Fatalf("the held pod has phase %q, error %v", slow.Status.Phase, err)
	}
	release()
	waitForPod(t, cluster, "slow", isGone)
}

func testCustomResource(t *testing.T, cluster *sandbox.Cluster) {
	must(t, cluster.ApplyFiles(t.Context(), "testdata/widgets.yaml"))
	err := cluster.ApplyYAML(t.Context(), []byte("{apiVersion: example.com/v1, kind: Widget, metadata: {name: odd}, colour: red}"))
	if err == nil || !strings.Contains(err.Error(), "colour") {
		t.Errorf("applying an unknown field gave %v", err)
	}
}

func testServiceAccount(t *testing.T, cluster *sandbox.Cluster) {
	path, err := cluster.KubeconfigFor(t.Context(), metav1.NamespaceDefault, "default")
	must(t, err)
	config, err := clientcmd.BuildConfigFromFlags("", path)
	must(t, err)
	client, err := kubernetes.NewForConfig(config)
	must(t, err)
	_, err = client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "system:serviceaccount:default:default") {
		t.Errorf("listing nodes without a role gave %v", err)
	}
}

func testRestart(t *testing.T, cluster *sandbox.Cluster) {
	must(t, cluster.Apply(t.Context(), fleet.Pod("before")))
	must(t, cluster.RestartAPIServer(t.Context()))
	_, err := cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).Get(t.Context(), "before", metav1.GetOptions{})
	must(t, err)
	must(t, cluster.Apply(t.Context(), fleet.Pod("after", fleet.OnNode("anywhere"))))
	waitForPod(t, cluster, "after", isRunning)
}

func TestStopReportsFaultySchedulers(t *testing.T) {
	cluster, err := sandbox.Start(t.Context(), sandbox.Options{})
	must(t, err)
	for _, script := range []string{"exit 3", "echo WARNING: DATA RACE"} {
		process, err := cluster.StartSchedulerCommand([]string{"sh", "-c", script})
		must(t, err)
		<-process.Exited()
	}
	err = cluster.Stop()
	for _, want := range []string{"exited unexpectedly (exit status 3)", "logged:\nDATA RACE"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Stop gave %v, want %q", err, want)
		}
	}
	if _, err := os.Stat(cluster.Dir); !os.IsNotExist(err) {
		t.Errorf("the cluster's directory outlived it: %v", err)
	}
}

func isRunning(pod *v1.Pod, err error) bool { return err == nil && pod.Status.Phase == v1.PodRunning }

func isGone(_ *v1.Pod, err error) bool { return apierrors.IsNotFound(err) }

func waitForPod(t *testing.T, cluster *sandbox.Cluster, name string, done func(*v1.Pod, error) bool) {
	t.Helper()
	var last v1.PodStatus
	err := wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		pod, err := cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			last = pod.Status
		}
		return done(pod, err), nil
	})
	if err != nil {
		t.Fatalf("pod %s: %v; last status: %+v", name, err, last)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
