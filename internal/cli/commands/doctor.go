package commands

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cli/connect"
	"github.com/gpuwright/gpuwright/internal/cli/doctor"
	"github.com/gpuwright/gpuwright/internal/cli/install"
	"github.com/gpuwright/gpuwright/internal/cli/workload"
)

func (a *app) doctorCommand() *cobra.Command {
	var flags chartFlags
	var policies []string
	cmd := &cobra.Command{
		Use:   "doctor [POD | KIND/NAME]",
		Short: "Find what is wrong, with its fix: before an install, after one, or with a workload",
		Long: "Before an install, check the cluster's version, your rights, admission, and what nodes would fetch from outside. After one, check everything,\n" +
			"and list every GPU pod that is stuck. With a POD, NAMESPACE/POD or KIND/NAME, such as job/train, deploy/web or resourceclaim/gpu, say why that\n" +
			"workload does not run; -n is then its namespace. The role view in that namespace is enough. It changes nothing.",
		Args: cobra.MaximumNArgs(2),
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
			namespace := a.workloadNamespace(cmd)
			isTenant := !examination.SeesNodes && cluster.List(cmd.Context(), &corev1.PodList{}, client.InNamespace(namespace), client.Limit(1)) == nil
			switch {
			case len(args) > 0:
				err = examineWorkload(cmd.Context(), cluster, examination, namespace, strings.Join(args, "/"))
			case isTenant:
				err = examination.ExamineNamespace(cmd.Context(), namespace)
			// Without an install there is no such kind to be forbidden, and the missing rights are what doctor has to report.
			case !examination.SeesNodes && apierrors.IsForbidden(cluster.List(cmd.Context(), &v1alpha1.GPUNodeList{}, client.Limit(1))):
				err = noRightsIn(namespace)
			default:
				if err = cluster.CheckNamespace(cmd.Context()); err == nil {
					err = examination.Examine(cmd.Context(), proposal)
				}
			}
			if err != nil {
				return err
			}
			err = a.printDiagnosis(&examination.Diagnosis)
			if err == nil && len(args) == 0 && !isTenant && !examination.Installed {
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
	return cmd
}

// proposal returns what would be installed, with any registry if none is named.
func (a *app) proposal(flags *chartFlags, policies []string) (*doctor.Proposal, error) {
	request, err := flags.request(a.stdin)
	if err != nil {
		return nil, err
	}
	proposal := &doctor.Proposal{}
	if proposal.Plan, err = request.Plan(install.AnyRegistry); err != nil {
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

func examineWorkload(ctx context.Context, cluster *connect.Cluster, examination *doctor.Doctor, namespace, target string) error {
	object, err := workload.Find(ctx, cluster, namespace, target)
	if err != nil {
		return err
	}
	cluster.Namespace = cmp.Or(cluster.InstalledIn(ctx), v1alpha1.AppName)
	return examination.ExamineWorkload(ctx, object)
}

func noRightsIn(namespace string) error {
	return fmt.Errorf("your account may see neither the nodes nor the pods of namespace %s: name your own namespace with -n", namespace)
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
		findings := groups{allNames: true}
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
