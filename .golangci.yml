version: "2"
run:
  build-tags: [e2e, kernel, queue, vm]
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, gocritic, misspell, nilnesserr, noctx, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    misspell: {locale: US}
    depguard:
      rules:
        product:
          files: ["**/api/**", "**/cmd/gpuwright*/**", "**/internal/**", "!**/lab/**"]
          deny: [{pkg: github.com/gpuwright/gpuwright/lab, desc: the product never knows that it is in the lab}]
        agent:
          files: ["**/internal/agent/**"]
          deny: [{pkg: github.com/gpuwright/gpuwright/internal/controller, desc: the two halves meet only in the API}]
        controller:
          files: ["**/internal/controller/**"]
          deny: [{pkg: github.com/gpuwright/gpuwright/internal/agent, desc: the two halves meet only in the API}]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/gpuwright/gpuwright]
