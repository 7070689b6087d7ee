package audit

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// checkNodeSelector wants exactly the nodes that can use every device: a wider selector would send a
// later consumer where it cannot run, and a narrower one would keep it from where it can.
func checkNodeSelector(selector *v1.NodeSelector, grants []grant, node *v1.Node) error {
	if selector != nil && len(selector.NodeSelectorTerms) != 1 {
		return fmt.Errorf("node selector has %d terms, want 1", len(selector.NodeSelectorTerms))
	}
	want := sets.New[string]()
	for _, g := range grants {
		reach := g.device.reach()
		if reach.nodeName != "" || ptr.Deref(g.device.BindsToNode, false) {
			want = sets.New(describe("field", v1.NodeSelectorRequirement{
				Key: metav1.ObjectNameField, Operator: v1.NodeSelectorOpIn, Values: []string{node.Name},
			}))
			break
		}
		want.Insert(requirements(reach.selector)...)
	}
	return same("node selector", sets.List(sets.New(requirements(selector)...)), sets.List(want))
}

func requirements(selector *v1.NodeSelector) []string {
	var all []string
	for _, term := range ptr.Deref(selector, v1.NodeSelector{}).NodeSelectorTerms {
		for _, requirement := range term.MatchFields {
			all = append(all, describe("field", requirement))
		}
		for _, requirement := range term.MatchExpressions {
			all = append(all, describe("label", requirement))
		}
	}
	return all
}

func describe(kind string, r v1.NodeSelectorRequirement) string {
	return fmt.Sprint(kind, " ", r.Key, " ", r.Operator, " ", sets.List(sets.New(r.Values...)))
}
