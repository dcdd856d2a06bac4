# `make help` lists the targets.

# One set of flags for programs, tests and linter lets them share Go's build cache.
export CGO_ENABLED := 0
export GOFLAGS := -trimpath -buildvcs=false
# go-nvml's deprecation warnings would flood the log.
export CGO_CFLAGS := -O2 -w

# These two link NVIDIA's Go libraries, which need cgo.
CGO_PACKAGES := ./cmd/gpuwright-probe ./cmd/gpuwright-hook
IMAGE_PROGRAMS := bin/image/gpuwrightd bin/image/gpuwright-probe bin/image/gpuwright-hook
IMAGE := internal/image/image.tar
GENERATED := docs/troubleshooting.md api/v1alpha1/zz_generated.deepcopy.go charts/gpuwright/templates/crds
STRIP := -s -w

# The lab needs root; building does not.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo -E env "PATH=$$PATH")

.PHONY: help build demo demo-down test test-quick test-kernel test-e2e bench lint generate check-generated clean gcc FORCE

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  make %-16s %s\n", $$1, $$2}' Makefile

build: bin/gpuwright bin/lab ## Build the CLI, which carries the image and the chart, and the lab

demo: build ## Start a local cluster, install gpuwright and run a GPU pod
	@$(AS_ROOT) hack/demo.sh

demo-down: bin/lab ## Stop the demo's cluster
	$(AS_ROOT) bin/lab down

test: test-quick test-kernel test-e2e ## Run all tests

test-quick: ## Run the unit tests, which need neither root nor the lab
	go test ./...

test-kernel: bin/lab ## Load and unload stand-in modules on a real kernel, under qemu
	go test -c -tags kernel -o bin/kernel.test ./internal/agent/driver
	$(AS_ROOT) bin/lab vm bin/kernel.test -test.v -test.run=TestKernel

bin/e2e.test: FORCE
	go test -c -tags e2e -o $@ ./test/e2e

bench: build bin/e2e.test ## Time a boot with a cached driver against one with a host driver
	$(AS_ROOT) sh -ec 'export LAB_NAME=bench; trap "bin/lab down" EXIT; bin/lab up cpu:gpus=0; \
		bin/lab run -- bin/e2e.test -test.run="^$$" -test.bench=. -test.benchtime=5x'

test-e2e: build bin/e2e.test ## Run the end-to-end tests in a lab of their own; RUN=regexp picks some
	cd test/e2e && $(AS_ROOT) ../../bin/e2e.test -test.v -test.parallel=3 -test.timeout=40m -test.run='$(RUN)'

lint: bin/tools/golangci-lint gcc ## Type-check and lint all code
	go build ./...
	GOOS=darwin go vet ./cmd/gpuwright
	bin/tools/golangci-lint run ./...
	CGO_ENABLED=1 bin/tools/golangci-lint run $(CGO_PACKAGES)

generate: bin/tools/controller-gen ## Regenerate the CRDs, the deep-copy code and the troubleshooting page
	bin/tools/controller-gen object crd paths=./api/... output:crd:dir=charts/gpuwright/templates/crds
	go run ./hack/troubleshooting > docs/troubleshooting.md

check-generated: generate ## Fail if a generated file or go.mod is out of date
	go mod tidy -diff
	@test -z "$$(git status --porcelain -- $(GENERATED))" || { git status --short -- $(GENERATED); echo 'Run `make generate` and commit the result.'; exit 1; }

clean: ## Remove what was built
	rm -rf bin $(IMAGE)

gcc:
	@command -v gcc >/dev/null || { echo 'Installing gcc'; $(AS_ROOT) sh -c 'apt-get update -qq && apt-get install -y -qq gcc libc6-dev'; }

# Go knows what is out of date. It touches a program that is not, so the image is compared by content.
bin/gpuwright: $(IMAGE) FORCE
	go build -tags withimage -ldflags '$(STRIP)' -o $@ ./cmd/gpuwright

bin/lab: FORCE
	go build -o $@ ./lab/cmd/lab

$(IMAGE): bin/image/checksums hack/image/main.go
	go run ./hack/image bin/image $@

bin/image/checksums: $(IMAGE_PROGRAMS)
	@sha256sum $^ > $@.new; cmp -s $@.new $@ && rm $@.new || mv $@.new $@

bin/image/gpuwrightd: FORCE
	go build -ldflags '$(STRIP)' -o $@ ./cmd/gpuwrightd

bin/image/gpuwright-probe: FORCE | gcc
	CGO_ENABLED=1 go build -tags netgo,osusergo -ldflags '$(STRIP)' -o $@ ./cmd/gpuwright-probe

# The linker warns that a static program cannot dlopen. The hook that would is never named in a spec.
bin/image/gpuwright-hook: FORCE | gcc
	CGO_ENABLED=1 go build -tags netgo,osusergo -ldflags '$(STRIP) -linkmode external -extldflags "-static -Wl,--no-warnings"' -o $@ ./cmd/gpuwright-hook

bin/tools/%: hack/tools/%/go.mod
	go build -C hack/tools/$* -o $(CURDIR)/$@ tool
