// Command foreign is kube-scheduler with the GPU plugin registered, as someone else's build would have it.
package main

import (
	"os"

	"k8s.io/component-base/cli"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"

	"gpusched.io/gpusched/pkg/plugins/gpu"
)

func main() {
	os.Exit(cli.Run(app.NewSchedulerCommand(app.WithPlugin(gpu.Name, gpu.Factory()))))
}
