package scheduler

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/version"

	"gpusched.io/gpusched/pkg/plugins/handshake"
)

func TestHandshakeCannotBeDisabledOrMoved(t *testing.T) {
	for plugins, runs := range map[string]bool{
		"{}": true,
		"{multiPoint: {disabled: [{name: '*'}]}}":                true,
		"{preBind: {enabled: [{name: GPU}, {name: Handshake}]}}": true,
		"{multiPoint: {disabled: [{name: Handshake}]}}":          false,
		"{reserve: {disabled: [{name: Handshake}]}}":             false,
	} {
		c, err := load(t, "profiles: [{plugins: "+plugins+"}]")
		if err != nil {
			t.Fatal(err)
		}
		if got := c.Profiles[0].Plugins; runsHandshake(got) != runs || got.PreBind.Enabled[0].Name != handshake.Name {
			t.Errorf("%s: want running=%t and the handshake first in PreBind, got %+v", plugins, runs, got)
		}
	}
}

func TestServersThatCannotWork(t *testing.T) {
	for _, c := range []struct{ server, emulated, want string }{
		{server: "1.29", want: "or else Kubernetes 1.30 or 1.31"},
		{server: "1.32", want: "Kubernetes 1.32) does not serve resource.k8s.io/v1"},
		{server: "1.34", want: "needs that API"},
		{server: "1.31", emulated: "1.36", want: "--emulated-version must be 1.34"},
	} {
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		flags.String("emulated-version", c.emulated, "")
		flags.Lookup("emulated-version").Changed = c.emulated != ""
		if err := adaptToClassicServer(version.MustParseMajorMinor(c.server), flags); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
