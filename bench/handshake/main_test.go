//go:build classic

package main

import (
	"strings"
	"testing"
	"time"
)

func TestClassicRunWritesNoMoreThanStock(t *testing.T) {
	o := options{pods: 8, nodes: 4, devices: 8, timeout: 5 * time.Minute}
	results, err := o.run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var table strings.Builder
	if err := o.report(&table, results); err != nil {
		t.Fatal(err)
	}
	if got := results[ours]; got.totalWrites() > results[stock].totalWrites() || got.writes["DELETE podschedulingcontexts"] != float64(o.pods) {
		t.Errorf("want no more writes than stock, and each context deleted once:\n%s", &table)
	}
}
