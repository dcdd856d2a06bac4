package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/internal/cli/connect"
	"github.com/gpuwright/gpuwright/internal/cli/doctor"
	"github.com/gpuwright/gpuwright/internal/cli/install"
)

func (a *app) doctorCommand() *cobra.Command {
	var flags chartFlags
	var policies []string
	cmd := &cobra.Command{
		Use:   "doctor [POD]",
		Short: "Find what is wrong, with its fix: before an install, after one, or with a pod",
		Long: "Before an install, check the cluster's version, your rights, admission, and what nodes would fetch from outside. After one, check everything.\n" +
			"With a POD or NAMESPACE/POD, say why that GPU pod is pending or has failed; -n is then the pod's namespace.\nIt changes nothing.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			proposal, err := a.proposal(&flags, policies)
			if err != nil {
				return err
			}
			cluster, err := a.connect(cmd.Context())
			if err != nil {
				return err
			}
			examination, err := doctor.New(cmd.Context(), cluster)
			if err != nil {
				return err
			}
			if len(args) == 1 {
				err = a.examinePod(cmd, cluster, examination, args[0])
			} else {
				err = examineCluster(cmd.Context(), cluster, examination, proposal)
			}
			if err != nil {
				return err
			}
			err = a.printDiagnosis(&examination.Diagnosis)
			if err == nil && len(args) == 0 && !examination.Installed {
				next := a.command("install " + imageFlag(proposal.Plan))
				if a.registryCA != "" {
					next += " --registry-ca " + shellWord(a.registryCA)
				}
				if proposal.Plan.Preloaded { // a Node lists only its largest images, so this cannot be checked
					next = "import the file from `" + a.command("image save") + "` on every node, and run " + next
				}
				a.progress("\ngpuwright is not installed, and nothing stands in the way. Next: %s", next)
			}
			return err
		},
	}
	flags.add(cmd, "before an install, the registry to check admission with")
	addPoliciesFlag(cmd, &policies)
	a.addRegistryFlags(cmd)
	a.addOutputFlag(cmd)
	return cmd
}

func (a *app) proposal(flags *chartFlags, policies []string) (proposal *doctor.Proposal, err error) {
	proposal = &doctor.Proposal{}
	if proposal.Plan, err = flags.plan(a.stdin); err != nil {
		return nil, err
	}
	if proposal.Policies, err = a.readPolicies(policies); err != nil {
		return nil, err
	}
	proposal.Registries, err = a.registries()
	return proposal, err
}

func imageFlag(plan *install.Plan) string {
	switch {
	case plan.Preloaded:
		return "--preloaded"
	case plan.Mirror != "":
		return "--mirror " + shellWord(plan.Mirror)
	}
	return "--registry REGISTRY"
}

func examineCluster(ctx context.Context, cluster *connect.Cluster, examination *doctor.Doctor, proposal *doctor.Proposal) error {
	if err := cluster.CheckNamespace(ctx); err != nil {
		return err
	}
	return examination.Examine(ctx, proposal)
}

func (a *app) examinePod(cmd *cobra.Command, cluster *connect.Cluster, examination *doctor.Doctor, name string) error {
	key := client.ObjectKey{Namespace: a.workloadNamespace(cmd), Name: name}
	if namespace, pod, qualified := strings.Cut(strings.TrimPrefix(name, "pod/"), "/"); qualified {
		key = client.ObjectKey{Namespace: namespace, Name: pod}
	} else {
		key.Name = namespace
	}
	if key.Name == "" || key.Namespace == "" {
		return errors.New("name a pod as POD or NAMESPACE/POD")
	}
	pod := &corev1.Pod{}
	if err := cluster.Get(cmd.Context(), key, pod); apierrors.IsNotFound(err) {
		return fmt.Errorf("namespace %s has no pod %q: name its namespace with -n, or as NAMESPACE/POD", key.Namespace, key.Name)
	} else if err != nil {
		return err
	}
	cluster.Namespace = cmp.Or(cluster.InstalledIn(cmd.Context()), cluster.Namespace)
	return examination.ExaminePod(cmd.Context(), pod)
}

// workloadNamespace is the namespace that kubectl would use.
func (a *app) workloadNamespace(cmd *cobra.Command) string {
	if cmd.Flags().Changed("namespace") {
		return a.namespace()
	}
	config, _ := a.kubeFlags.ToRawKubeConfigLoader().RawConfig()
	if current := config.Contexts[cmp.Or(*a.kubeFlags.Context, config.CurrentContext)]; current != nil && current.Namespace != "" {
		return current.Namespace
	}
	return corev1.NamespaceDefault
}

func (a *app) printDiagnosis(diagnosis *doctor.Diagnosis) error {
	return problemIf(!diagnosis.OK, a.print(diagnosis, func(p *page) {
		for _, check := range diagnosis.Passed {
			p.line("ok  %s", check)
		}
		var findings groups
		for _, finding := range diagnosis.Findings {
			lines := []string{fmt.Sprintf("%s, %s: %s", finding.State, finding.Reason, finding.Evidence)}
			if finding.Fix != "" {
				lines = append(lines, "Fix: "+finding.Fix+".", "See "+finding.Docs)
			}
			findings.add(finding.Subject, lines...)
		}
		findings.describe(p)
	}))
}
