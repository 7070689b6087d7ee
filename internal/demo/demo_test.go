package main

import (
	"regexp"
	"strings"
	"testing"

	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

func TestExamplesEndAsTheirCommentsSay(t *testing.T) {
	w := &world.World{Cluster: sandbox.StartForTest(t, sandbox.Options{Controllers: true, Kubelet: true}), T: t}
	files, err := yamlFiles("../../examples")
	w.Must(err)
	w.Must(populate(t.Context(), w.Cluster, files))
	var out strings.Builder
	w.Must(report(t.Context(), &out, w.Cluster))

	for _, line := range []string{
		`whole +train +h100-\d +(gpu-\d,?){4}`,
		`whole +serve-\S+ +mi300-\d +gpu-\S+`,
		`shares +notebook-\S+ +shared-0 +gpu-\d`,
		`mig +large +mig-0 +gpu-\d-mig-3g40gb\S+`,
		`mig +small-\S+ +mig-0 +gpu-\d-mig-1g10gb\S+`,
		`rdma +worker +a100-\d +(gpu-\d,pci-[^,]+,?){2}`,
		`fallback +infer +mi300-\d +gpu-\S+`,
		`extended +on-dra +a100-\d +gpu-\d,gpu-\d`,
		`extended +on-device-plugin +t4-0 +<none>`,
		`fabric +attached-\S+ +cpu-0 +(gpu-\d,?){3}`,
		`fabric/attached-\S+( and \d+ more)?: .*refused by driver fabric.example.com.*`,
		`pending/too-large( and \d+ more)?: .*12 gpu.nvidia.com.*`,
		`pending/misspelt( and \d+ more)?: .*productname.*`,
		`pending/unaligned( and \d+ more)?: .*pcieRoot.*`,
		`pending/no-driver( and \d+ more)?: .*gpu.intel.com.*`,
		`whole +pod/train +1/1 +0 +4 +4 +h100`,
		`t4-0 +Ready +t4 +\d/4 +█.*·`,
	} {
		if !regexp.MustCompile(`(?m)^` + line + `$`).MatchString(out.String()) {
			t.Errorf("no line matches %s", line)
		}
	}
	t.Log(out.String())
	w.Audit()
}
