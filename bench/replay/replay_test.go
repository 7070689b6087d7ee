package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func writeTrace(t *testing.T, pods string) string {
	folder := t.TempDir()
	for name, text := range map[string]string{
		nodeFile:                "cpu_milli,memory_mib,gpu,model\n" + strings.Repeat("96000,400000,8,big\n64000,400000,2,small\n", 20),
		podPrefix + "mixed.csv": "cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n" + pods,
	} {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return folder
}

func TestLessIdleThanFGDOnAMadeUpWorkload(t *testing.T) {
	pods := strings.Repeat("4000,9000,1,810,\n3000,9000,1,320,\n9000,9000,1,470,\n12000,9000,1,650,\n16000,30000,1,1000,\n4000,30000,2,1000,\n16000,30000,0,0,\n", 5) +
		"5000,9000,1,1000,small\n64000,90000,8,1000,\n"
	var table strings.Builder
	if err := run(options{folder: writeTrace(t, pods), seeds: 4, churn: true}, &table); err != nil {
		t.Errorf("%v\n%s", err, &table)
	}
}

func TestBothPoliciesFillAFleetWithPerfectFits(t *testing.T) {
	traces, err := readTraces(writeTrace(t, "1000,1000,1,500,\n"), nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, start := range []contender{gpusched, fgd} {
		if got, err := replay(traces[0], start, 0, true); err != nil || got != (outcome{}) {
			t.Errorf("got %+v and error %v, want nothing idle or refused", got, err)
		}
	}
}

func TestBadTraces(t *testing.T) {
	for pods, want := range map[string]string{"1000,lots,1,500,\n": "line 2: column memory_mib", "1000,1000,0,0,\n": "no pod that asks"} {
		if _, err := readTraces(writeTrace(t, pods), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}
