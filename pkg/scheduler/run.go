// Package scheduler assembles the scheduler from upstream's framework and this project's plugins.
package scheduler

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	appconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	"k8s.io/kubernetes/pkg/scheduler/profile"

	"gpusched.io/gpusched/internal/version"
	"gpusched.io/gpusched/pkg/admission"
	"gpusched.io/gpusched/pkg/guard"
	"gpusched.io/gpusched/pkg/inventory/live"
	"gpusched.io/gpusched/pkg/leadership"
	"gpusched.io/gpusched/pkg/metrics"
	"gpusched.io/gpusched/pkg/plugins/gang"
	"gpusched.io/gpusched/pkg/plugins/gpu"
	"gpusched.io/gpusched/pkg/plugins/handshake"
	"gpusched.io/gpusched/pkg/plugins/preemption"
	"gpusched.io/gpusched/pkg/spread/ledger"
)

// assembly is the scheduler while features add their parts to it.
type assembly struct {
	options  *Options
	config   *appconfig.CompletedConfig
	fleet    *live.Fleet
	registry frameworkruntime.Registry
	// term is nil without leader election.
	term *leadership.Term
	// gangs and handshakes are set by their features, for the later ones.
	gangs      *gang.Directory
	handshakes *handshake.Broker
	// admitter is nil if no profile has SpreadPolicy.
	admitter *ledger.Admitter
	// preemptors has the preemption plugin of each profile that enables it.
	preemptors []*preemption.Plugin
	recorders  profile.RecorderFactory
	// webhooks and guard are nil if the scheduler runs without webhooks.
	webhooks *admission.Server
	guard    *guard.Controller
	// stopGuard is guard.Stop, for a signal that can arrive while the scheduler is being built.
	stopGuard atomic.Pointer[func(context.Context)]
	// sources must have synced before the first pod is scheduled.
	sources []cache.InformerSynced
	// duties run, each in a goroutine of its own, once this replica leads and has caught up.
	duties   []func(context.Context)
	caughtUp atomic.Bool
}

// Run schedules pods until the context ends. A leader then finishes its writes and removes the device guard.
func Run(ctx context.Context, o *Options) error {
	a := &assembly{options: o}
	lifetime, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if stop := a.stopGuard.Load(); stop != nil {
			(*stop)(lifetime)
		}
		cancel()
	})()
	err := a.run(lifetime)
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (a *assembly) run(ctx context.Context) (err error) {
	o := a.options
	if a.config, err = o.configure(ctx); err != nil {
		return err
	}
	// Upstream logs a version too, but that of its library.
	klog.FromContext(ctx).Info("Starting gpusched", "version", version.String())
	if a.term, err = installTerm(ctx, a.config); err != nil {
		return err
	}
	if a.fleet, err = live.Watch(ctx, a.config.KubeConfig, a.config.Client, a.config.InformerFactory); err != nil {
		return err
	}
	a.fleet.SetTerm(a.term, listSchedulerNames(a.config))
	if err := dropManagedFields(a.config.InformerFactory, a.fleet.HasClaims); err != nil {
		return err
	}
	if a.recorders, err = a.recordEvents(ctx); err != nil {
		return err
	}
	a.registry = frameworkruntime.Registry{gpu.Name: gpu.FactoryFor(a.fleet)}
	if err := errors.Join(a.installAdmission(ctx), metrics.Registerer.Register(fleetCollector{a})); err != nil {
		return err
	}
	for _, f := range features {
		if err := f.install(ctx, a); err != nil {
			return err
		}
	}
	sched, err := a.build(ctx)
	if err != nil {
		return err
	}
	useShortlist(sched, a.fleet.Inventory)
	enforcePodLimits(sched, a.fleet.Inventory)
	a.fleet.EnableThrottling()
	a.config.Authorization.Authorizer = withHealthChecks(
		a.config.Authorization.Authorizer, a.listHealthChecks(), healthCheckTimeout)
	interruptPop := makePopInterruptible(ctx, sched)
	useNamespaceBudgets(sched, interruptPop, a.gangs.IsPlanned)
	(&interleaver{isDeferrable: a.gangs.IsPlanned}).install(sched, interruptPop)
	useQuietQueue(sched)
	a.waiveNativeQuorums(sched)
	writeRefusalsInBackground(ctx, sched, a.config.Client)
	a.pace(ctx, sched)
	if a.admitter != nil {
		a.admitter.WithFilter = shareFilters(sched)
	}
	return app.Run(ctx, a.config, sched)
}

func (a *assembly) build(ctx context.Context) (*scheduler.Scheduler, error) {
	c := &a.config.ComponentConfig
	var profiles []config.KubeSchedulerProfile
	sched, err := scheduler.New(ctx, a.config.Client, a.config.InformerFactory, a.config.DynInformerFactory, a.recorders,
		scheduler.WithKubeConfig(a.config.KubeConfig),
		scheduler.WithFrameworkOutOfTreeRegistry(a.registry),
		scheduler.WithComponentConfigVersion(c.APIVersion),
		scheduler.WithProfiles(c.Profiles...),
		scheduler.WithExtenders(c.Extenders...),
		scheduler.WithParallelism(c.Parallelism),
		scheduler.WithPercentageOfNodesToScore(c.PercentageOfNodesToScore),
		scheduler.WithPodInitialBackoffSeconds(c.PodInitialBackoffSeconds),
		scheduler.WithPodMaxBackoffSeconds(c.PodMaxBackoffSeconds),
		scheduler.WithPodMaxInUnschedulablePodsDuration(a.config.PodMaxInUnschedulablePodsDuration),
		scheduler.WithBuildFrameworkCapturer(func(profile config.KubeSchedulerProfile) { profiles = append(profiles, profile) }),
	)
	if err != nil {
		return nil, err
	}
	ignoreWhatFitIgnores(a.fleet.Inventory, profiles)
	return sched, options.LogOrWriteConfig(klog.FromContext(ctx), a.options.WriteConfigTo, c, profiles)
}

// pace holds the first pod back until this replica has taken over, and later ones
// while the writes are behind. A reservation that exists only in memory stalls other
// schedulers, and a pod that is reserved early overtakes more urgent ones.
func (a *assembly) pace(ctx context.Context, sched *scheduler.Scheduler) {
	takeOver := sync.OnceValue(func() error {
		err := a.takeOver(ctx)
		if err != nil && !a.waitIfStopping(ctx) {
			// Cancelling instead would make upstream exit with status 0.
			klog.FromContext(ctx).Error(err, "Cannot take over as the leader")
			klog.FlushAndExit(klog.ExitFlushTimeout, 1)
		}
		return err
	})
	next := sched.NextEntity
	sched.NextEntity = func(logger klog.Logger) (framework.QueuedEntityInfo, error) {
		if err := errors.Join(takeOver(), a.fleet.Writer.WaitForTurn(ctx)); err != nil {
			return nil, err
		}
		entity, err := next(logger)
		if a.waitIfStopping(ctx) {
			return nil, ctx.Err()
		}
		return entity, err
	}
}

// waitIfStopping blocks until ctx ends if the scheduler is stopping, and tells whether ctx has ended.
func (a *assembly) waitIfStopping(ctx context.Context) bool {
	if a.guard != nil && a.guard.IsStopping() {
		<-ctx.Done()
	}
	return ctx.Err() != nil
}

// takeOver puts the guard in place first. A write that slipped past it before is then fenced, and none can follow.
func (a *assembly) takeOver(ctx context.Context) error {
	if a.guard != nil {
		if err := a.guard.Start(a.sources); err != nil {
			return err
		}
	} else if err := live.AwaitSync(ctx, a.sources...); err != nil {
		return err
	}
	if err := a.fleet.TakeOver(ctx); err != nil {
		return err
	}
	if err := a.fenceEvictions(ctx); err != nil {
		return err
	}
	for _, plugin := range a.preemptors {
		plugin.ResumeNominations(ctx)
	}
	a.caughtUp.Store(true)
	klog.FromContext(ctx).Info("Caught up with the cluster; scheduling")
	for _, duty := range a.duties {
		go duty(ctx)
	}
	return nil
}

// dropManagedFields saves memory. An update without them leaves the server's as they are.
func dropManagedFields(factory informers.SharedInformerFactory, hasClaims bool) error {
	drop := func(object any) (any, error) {
		if accessor, err := meta.Accessor(object); err == nil {
			accessor.SetManagedFields(nil)
		}
		return object, nil
	}
	core := factory.Core().V1()
	err := errors.Join(core.Nodes().Informer().SetTransform(drop), core.Pods().Informer().SetTransform(transformPod))
	if hasClaims {
		dra := factory.Resource().V1()
		err = errors.Join(err, dra.ResourceClaims().Informer().SetTransform(drop), dra.ResourceSlices().Informer().SetTransform(drop))
	}
	return err
}
