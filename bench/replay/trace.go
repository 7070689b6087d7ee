package main

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	nodeFile  = "openb_node_list_gpu_node.csv"
	podPrefix = "openb_pod_list_"
	// wholeGPU is in the trace's thousandths.
	wholeGPU = 1000
)

type machine struct {
	milliCPU, memoryMiB, gpus int
	model                     string
}

// job is what a pod asks for: gpus devices, and milliGPU of each.
type job struct {
	milliCPU, memoryMiB, gpus, milliGPU int
	// models are those that it accepts, split by "|". Empty means any.
	models string
}

func (j job) size() int { return j.gpus * j.milliGPU }

type trace struct {
	name     string
	machines []machine
	jobs     []job
}

// readTraces reads the named pod lists of a folder, or all of them.
func readTraces(folder string, names []string) ([]trace, error) {
	machines, err := readTable(filepath.Join(folder, nodeFile), func(r *row) machine {
		return machine{r.number("cpu_milli"), r.number("memory_mib"), r.number("gpu"), r.cells["model"]}
	})
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		if names, err = traceNames(folder); err != nil {
			return nil, err
		}
	}
	traces := make([]trace, len(names))
	for i, name := range names {
		jobs, err := readTable(filepath.Join(folder, podPrefix+name+".csv"), func(r *row) job {
			return job{r.number("cpu_milli"), r.number("memory_mib"), r.number("num_gpu"), r.number("gpu_milli"), r.cells["gpu_spec"]}
		})
		if traces[i] = (trace{name, machines, jobs}); err != nil {
			return nil, err
		}
		if traces[i].capacity() == 0 || demandOf(jobs) == 0 {
			return nil, fmt.Errorf("trace %s has no GPUs, or no pod that asks for any", name)
		}
	}
	return traces, nil
}

func traceNames(folder string) (names []string, err error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if name, isList := strings.CutPrefix(entry.Name(), podPrefix); isList {
			names = append(names, strings.TrimSuffix(name, ".csv"))
		}
	}
	if err == nil && len(names) == 0 {
		err = fmt.Errorf("%s has no %s*.csv", folder, podPrefix)
	}
	return names, err
}

func (t trace) capacity() (milliGPU int) {
	for _, m := range t.machines {
		milliGPU += m.gpus * wholeGPU
	}
	return milliGPU
}

func demandOf(jobs []job) (milliGPU int) {
	for _, j := range jobs {
		milliGPU += j.size()
	}
	return milliGPU
}

// row is keyed by column name, and gathers the errors of reading it.
type row struct {
	cells map[string]string
	err   error
}

func (r *row) number(column string) int {
	value, err := strconv.ParseUint(r.cells[column], 10, 31)
	if err != nil {
		r.err = errors.Join(r.err, fmt.Errorf("column %s: %w", column, err))
	}
	return int(value)
}

func readTable[T any](path string, parse func(*row) T) ([]T, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	records, err := csv.NewReader(bytes.NewReader(data)).ReadAll()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var values []T
	for line := 1; line < len(records); line++ {
		r := &row{cells: map[string]string{}}
		for i, column := range records[0] {
			r.cells[column] = records[line][i]
		}
		if values = append(values, parse(r)); r.err != nil {
			return nil, fmt.Errorf("%s, line %d: %w", path, line+1, r.err)
		}
	}
	return values, nil
}
