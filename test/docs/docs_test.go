// Package docs tests the manual.
package docs

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"gpusched.io/gpusched/internal/sandbox"
	"gpusched.io/gpusched/internal/world"
)

var (
	yamlBlock = regexp.MustCompile("(?s)```yaml\n(.*?)```")
	localLink = regexp.MustCompile(`\]\(([^):]*?)(?:#([^)]*))?\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInSlug = regexp.MustCompile(`[^a-z0-9 _-]`)
)

func glob(t *testing.T, pattern string) []string {
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 {
		t.Fatalf("nothing matches %s: %v", pattern, err)
	}
	return paths
}

func pages(t *testing.T) map[string]string {
	texts := map[string]string{}
	for _, path := range append(glob(t, "../../*.md"), glob(t, "../../docs/*.md")...) {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		texts[path] = string(text)
	}
	return texts
}

func TestExamplesApply(t *testing.T) {
	cluster := world.NewWith(t, sandbox.Options{}).Cluster
	if err := cluster.ApplyFiles(t.Context(), append(glob(t, "../../manifests/crds/*.yaml"), "testdata/nodepools.yaml")...); err != nil {
		t.Fatal(err)
	}
	examples := 0
	for path, text := range pages(t) {
		for i, block := range yamlBlock.FindAllStringSubmatch(text, -1) {
			examples++
			t.Run(fmt.Sprint(filepath.Base(path), "/", i), func(t *testing.T) { apply(&world.World{Cluster: cluster, T: t}, block[1]) })
		}
	}
	if examples == 0 {
		t.Error("found no examples")
	}
}

func apply(w *world.World, example string) {
	var head map[string]any
	w.Must(yaml.Unmarshal([]byte(example), &head))
	// The chart's value config holds the fields of a configuration.
	if fields, isValues := head["config"].(map[string]any); isValues {
		head = fields
	} else if head["kind"] != "KubeSchedulerConfiguration" {
		create(w, example)
		return
	}
	delete(head, "apiVersion")
	delete(head, "kind")
	body, err := yaml.Marshal(head)
	w.Must(err)
	scheduler, err := w.StartScheduler(w.WithConfig(string(body)))
	w.Must(err)
	w.Must(scheduler.WaitReady(w.T.Context()))
	w.Must(scheduler.Stop())
}

// create removes the objects again, since examples may reuse a name.
func create(w *world.World, example string) {
	objects, err := sandbox.DecodeYAML([]byte(example))
	w.Must(err)
	for _, object := range objects {
		if namespace := object.(metav1.Object).GetNamespace(); namespace != "" {
			w.Create(&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}})
		}
	}
	w.Create(objects...)
	w.Must(w.Remove(w.T.Context(), objects...))
}

func TestLinksResolve(t *testing.T) {
	texts := pages(t)
	for path, text := range texts {
		for _, link := range localLink.FindAllStringSubmatch(text, -1) {
			target, anchor := path, link[2]
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", path, err)
			} else if anchor != "" && !hasHeading(texts[target], anchor) {
				t.Errorf("%s: %s has no heading %s", path, target, anchor)
			}
		}
	}
}

func hasHeading(text, anchor string) bool {
	for _, found := range heading.FindAllStringSubmatch(text, -1) {
		if strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-") == anchor {
			return true
		}
	}
	return false
}
