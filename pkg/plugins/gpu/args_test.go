package gpu

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
)

func TestBadArgumentsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"strategy: spread":                        "must be Pack or Spread",
		"gpuTypes: [{type: c500}]":                "needs a product",
		"gpuTypes: [{type: C 500, product: x}]":   "lower-case",
		"gpuTypes: [{type: c500, products: [x]}]": "products",
	} {
		if _, err := readArgs(&runtime.Unknown{Raw: []byte(args)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got error %v, want %q", args, err, want)
		}
	}
}
