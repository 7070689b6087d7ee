// Command scheduler is the GPU scheduler. It takes kube-scheduler's flags and configuration.
package main

import (
	"os"

	"github.com/spf13/cobra"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/cli/globalflag"
	"k8s.io/component-base/logs"
	_ "k8s.io/component-base/logs/json/register"
	_ "k8s.io/component-base/metrics/prometheus/clientgo"
	"k8s.io/component-base/term"

	"gpusched.io/gpusched/internal/version"
	"gpusched.io/gpusched/pkg/scheduler"
)

func main() {
	options := scheduler.NewOptions()
	command := &cobra.Command{
		Use:     scheduler.Name,
		Long:    "Schedules the pods that have schedulerName: " + scheduler.Name + ", and allocates their devices.",
		Version: version.String(),
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return scheduler.Run(server.SetupSignalContext(), options) },
	}
	command.SetVersionTemplate("{{.Version}}\n")
	global := options.Flags.FlagSet("global")
	global.Bool("version", false, "Print the version and exit.")
	globalflag.AddGlobalFlags(global, command.Name(), logs.SkipLoggingConfigurationFlags())
	for _, flags := range options.Flags.FlagSets {
		command.Flags().AddFlagSet(flags)
	}
	columns, _, _ := term.TerminalSize(command.OutOrStdout()) // Without a terminal, help is not wrapped.
	cliflag.SetUsageAndHelpFunc(command, *options.Flags, columns)
	os.Exit(cli.Run(command))
}
