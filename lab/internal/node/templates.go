package node

import (
	"embed"
	"io/fs"
	"path"
	"slices"
	"strings"
	"text/template"

	"github.com/gpuwright/gpuwright/lab/internal/images"
	"github.com/gpuwright/gpuwright/lab/internal/network"
	"github.com/gpuwright/gpuwright/lab/internal/standin"
)

// rootfs holds templates of a node's files, in layers of which later ones win: common, those that the distribution's
// layout names, and its own. Every service among them is enabled. All can use what shared.tmpl defines.
//
//go:embed rootfs
var rootfs embed.FS

// renderTemplates returns the contents of files by their path in the node.
func (n Node) renderTemplates() (map[string]string, error) {
	l := n.layout()
	data := struct {
		Node
		Layout                                           layout
		KubeletFlags                                     []string
		NVIDIARuntime, BackendSocket                     string
		MachineRange, PodRange, ServiceRange, PauseImage string
	}{n, l, n.kubeletFlags(), n.nvidiaRuntime(), standin.BackendSocket, network.MachineRange, network.PodRange, network.ServiceRange, images.Pause}

	layers := slices.Concat([]string{"common"}, l.layers)
	if _, err := fs.Stat(rootfs, path.Join("rootfs", string(n.Spec.Distro))); err == nil {
		layers = append(layers, string(n.Spec.Distro))
	}
	rendered := map[string]string{}
	for _, layer := range layers {
		top := path.Join("rootfs", layer)
		err := fs.WalkDir(rootfs, top, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			tmpl, err := template.New(entry.Name()).Funcs(template.FuncMap{"join": strings.Join}).ParseFS(rootfs, name, "rootfs/shared.tmpl")
			if err != nil {
				return err
			}
			var content strings.Builder
			if err := tmpl.Execute(&content, data); err != nil {
				return err
			}
			rendered[strings.TrimPrefix(name, top+"/")] = content.String()
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return rendered, nil
}
