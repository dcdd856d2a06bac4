// troubleshooting prints docs/troubleshooting.md, from the catalog of findings.
package main

import (
	_ "embed"
	"log"
	"os"
	"text/template"

	"github.com/gpuwright/gpuwright/internal/model/distro"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

//go:embed page.tmpl
var page string

func main() {
	data := struct {
		Sections      []findings.Section
		Distributions []distro.Distribution
	}{findings.Catalog, distro.All}
	if err := template.Must(template.New("").Parse(page)).Execute(os.Stdout, data); err != nil {
		log.Fatal(err)
	}
}
