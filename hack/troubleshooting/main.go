// troubleshooting prints docs/troubleshooting.md, from the catalog of findings.
package main

import (
	_ "embed"
	"log"
	"os"
	"text/template"

	"github.com/gpuwright/gpuwright/internal/diagnose"
	"github.com/gpuwright/gpuwright/internal/platform/distribution"
)

//go:embed page.tmpl
var page string

func main() {
	data := struct {
		Sections      []diagnose.Section
		Distributions []distribution.Distribution
	}{diagnose.Catalog, distribution.All}
	if err := template.Must(template.New("").Parse(page)).Execute(os.Stdout, data); err != nil {
		log.Fatal(err)
	}
}
