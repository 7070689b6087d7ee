// Package ledger is the part of the test driver that is the same for every version of upstream's controller library.
//
// A node has as many devices as its label DRIVER/devices says. The label DRIVER/fault makes allocation fail there:
// with "error" for ever, and with "renege" once, after which the driver refuses the node.
package ledger

import (
	"context"
	"flag"
	"fmt"
	"log"
	"slices"
	"strconv"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/clientcmd"
)

// Ledger knows which claim has a device on which node.
type Ledger struct {
	Name  string
	nodes corelisters.NodeLister

	mutex   sync.Mutex
	nodeOf  map[types.UID]string
	used    map[string]int
	reneged map[string]bool
}

// Controller is upstream's, of any version.
type Controller interface {
	Run(workers int)
	SetReservedFor(enabled bool)
}

// Main runs a driver until it is killed.
func Main(build func(context.Context, *Ledger, kubernetes.Interface, informers.SharedInformerFactory) Controller) {
	kubeconfig := flag.String("kubeconfig", "", "the cluster")
	name := flag.String("name", "", "the driver's name")
	reserve := flag.Bool("reserve", true, "reserve a claim for its pod while allocating it")
	flag.Parse()
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		log.Fatal(err)
	}
	config.QPS = -1
	ctx, client := context.Background(), kubernetes.NewForConfigOrDie(config)
	factory := informers.NewSharedInformerFactory(client, 0)
	controller := build(ctx, &Ledger{
		Name: *name, nodes: factory.Core().V1().Nodes().Lister(),
		nodeOf: map[types.UID]string{}, used: map[string]int{}, reneged: map[string]bool{},
	}, client, factory)
	controller.SetReservedFor(*reserve)
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	const workers = 8
	controller.Run(workers)
}

// Unsuitable returns the nodes that lack room for so many claims.
func (l *Ledger) Unsuitable(nodes []string, claims int) []string {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return slices.DeleteFunc(slices.Clone(nodes), func(name string) bool {
		node, err := l.nodes.Get(name)
		return err == nil && l.free(node) >= claims
	})
}

func (l *Ledger) free(node *v1.Node) int {
	devices, err := strconv.Atoi(node.Labels[l.Name+"/devices"])
	if err != nil || l.reneged[node.Name] {
		return 0
	}
	return devices - l.used[node.Name]
}

// Allocate takes a device on a node that has the given labels, and returns where it can be used.
func (l *Ledger) Allocate(claim types.UID, where labels.Set) (*v1.NodeSelector, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.release(claim) // The write of an earlier try may have failed.
	nodes, err := l.nodes.List(where.AsSelector())
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(nodes, func(node *v1.Node) bool { return l.free(node) > 0 })
	if i < 0 {
		return nil, fmt.Errorf("no device is free on %s", where)
	}
	name := nodes[i].Name
	if fault := nodes[i].Labels[l.Name+"/fault"]; fault != "" {
		l.reneged[name] = fault == "renege"
		return nil, fmt.Errorf("node %s has a fault", name)
	}
	l.nodeOf[claim] = name
	l.used[name]++
	return &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{
		{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn, Values: []string{name}},
	}}}}, nil
}

// Release frees a claim's device, if it has one.
func (l *Ledger) Release(claim types.UID) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.release(claim)
}

func (l *Ledger) release(claim types.UID) {
	if node, held := l.nodeOf[claim]; held {
		l.used[node]--
		delete(l.nodeOf, claim)
	}
}
