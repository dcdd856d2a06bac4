package commands

import (
	"io"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpuwright/gpuwright/internal/cli/install"
)

func (a *app) manifestsCommand() *cobra.Command {
	var flags chartFlags
	cmd := &cobra.Command{
		Use:   "manifests --registry REGISTRY",
		Short: "Print what install would apply, without a cluster",
		Long:  "Print what install would apply. It needs no cluster and pushes nothing: copy the image with `gpuwright image push`.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			request, err := flags.request(a.stdin)
			if err != nil {
				return err
			}
			plan, err := request.Plan(nil)
			if err != nil {
				return err
			}
			manifests, err := install.Manifests(cmd.Context(), a.namespace(), plan.Values)
			if err != nil {
				return err
			}
			if a.format == formatJSON {
				return a.printList(manifests)
			}
			_, err = io.WriteString(a.stdout, manifests)
			return err
		},
	}
	flags.add(cmd, "the registry that nodes pull the image from")
	return cmd
}

// printList prints YAML documents as the List that kubectl takes.
func (a *app) printList(manifests string) error {
	objects, err := install.Split(manifests)
	if err != nil {
		return err
	}
	list := metav1.List{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}}
	for _, object := range objects {
		list.Items = append(list.Items, runtime.RawExtension{Object: object})
	}
	return a.printJSON(list)
}
