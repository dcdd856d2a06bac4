# `make help` lists the targets.

# One set of flags for programs, tests and linter lets them share Go's build cache.
export CGO_ENABLED := 0
export GOFLAGS := -trimpath -buildvcs=false
# go-nvml's deprecation warnings would flood the log.
export CGO_CFLAGS := -O2 -w

# A systemd service has no HOME, without which Go finds no cache.
export HOME ?= $(shell getent passwd $$(id -u) | cut -d: -f6)
# On Debian only root has these on PATH, and dpkg, debootstrap and mke2fs need them under sudo too.
export PATH := $(PATH):/usr/sbin:/sbin

# These two link NVIDIA's Go libraries, which need cgo.
CGO_PACKAGES := ./cmd/gpuwright-probe ./cmd/gpuwright-hook
GENERATED := docs/troubleshooting.md docs/reference api/v1alpha1/zz_generated.deepcopy.go charts/gpuwright/templates/crds

VERSION := $(shell sed -n 's/^version: //p' charts/gpuwright/Chart.yaml)
LINK := -s -w -X github.com/gpuwright/gpuwright/internal/base/version.Version=$(VERSION)
NATIVE := $(shell go env GOHOSTARCH)
# The commit of 0.1.0, which the tests upgrade from.
PREVIOUS_RELEASE := 8d3ac0c3b20f09eb9140831626adc8cac33dd595

# What `make dist` builds, and where. REGISTRY is the one that the plain manifests name.
PLATFORMS := linux-amd64 linux-arm64 darwin-amd64 darwin-arm64 windows-amd64 windows-arm64
IMAGE_ARCHS := amd64 arm64
REGISTRY := localhost
DIST := dist

# Each image is built in a directory of its own, and takes the place of this file, which never exists.
EMBEDDED := internal/cli/embedded/image.tar
OWN_WORK := bin/image
DIST_WORK := bin/release/$(VERSION)
RELEASE := $(DIST_WORK)/files/gpuwright-$(VERSION)
RELEASE_CLIS := $(foreach platform,$(PLATFORMS),$(RELEASE)-$(platform)$(if $(filter windows-%,$(platform)),.exe))
programs = $(foreach arch,$2,$(addprefix $1/$(arch)/,gpuwrightd gpuwright-probe gpuwright-hook))
compiler = $(if $(filter $(NATIVE),$1),gcc,$(if $(filter arm64,$1),aarch64,x86_64)-linux-gnu-gcc)

# The lab needs root; building does not.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo -E env "PATH=$$PATH")

.PHONY: help build dist demo demo-down test test-quick test-kernel test-vm test-e2e test-race bench campaign fuzz lint generate check-generated clean e2e-builds FORCE
.DELETE_ON_ERROR:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  make %-16s %s\n", $$1, $$2}' Makefile

build: bin/gpuwright bin/lab ## Build the CLI, which carries the image and the chart, and the lab

dist: $(DIST_WORK)/image.tar ## Build a release in dist/; docs/contributing/development.md has its variables
	rm -rf $(DIST_WORK)/files
	$(MAKE) --no-print-directory $(RELEASE_CLIS)
	cp $(DIST_WORK)/image.tar $(RELEASE)-image.tar
	go run -ldflags '$(LINK)' ./cmd/gpuwright manifests --registry $(REGISTRY) > $(RELEASE)-manifests.yaml
	go run ./hack/dist $(DIST_WORK)/files $(VERSION) $(RELEASE_CLIS) $(call programs,$(DIST_WORK),$(IMAGE_ARCHS))
	mkdir -p $(DIST) && rm -f $(DIST)/gpuwright-[0-9]* && mv $(DIST_WORK)/files/* $(DIST)/

demo: build ## Start a local cluster, install gpuwright and run a GPU pod
	@$(AS_ROOT) hack/demo.sh

demo-down: bin/lab ## Stop the demo's cluster
	$(AS_ROOT) bin/lab down

# The suites before the end-to-end tests each use one core for much of their time, so two run side by side.
test: E2E_FLAGS := -test.short
test: RACE_PACKAGES := ./internal/agent/... ./internal/controller/... ./internal/node/... ./internal/cluster/...
test: compiler-$(NATIVE) ## Run the tests of CI, which leave out the longest end-to-end ones
	$(MAKE) --no-print-directory --jobs=2 test-quick test-race test-controller test-kernel test-gpu-simulated build bin/e2e.test RACE_PACKAGES='$(RACE_PACKAGES)'
	$(MAKE) --no-print-directory test-e2e E2E_FLAGS='$(E2E_FLAGS)'

test-quick: compiler-$(NATIVE) ## Run the unit tests, which need neither root nor the lab
	go test ./...

.PHONY: test-controller
test-controller: compiler-$(NATIVE) ## Run the controller against the lab's API server, with nodes that are only objects
	CGO_ENABLED=1 go test -race -c -tags e2e -o bin/controller.test ./lab/controllertest
	cd lab/controllertest && $(AS_ROOT) ../../bin/controller.test -test.v -test.parallel=16 -test.run='$(RUN)'

test-kernel: bin/lab ## Load stand-in modules and bind devices to VFIO on a real kernel, under qemu
	go test -c -tags kernel -o bin/kernel.test ./internal/agent/ops/driver
	$(AS_ROOT) bin/lab vm bin/kernel.test -test.v -test.run=TestKernel
	go test -c -tags kernel -o bin/vfio.test ./internal/node/host
	$(AS_ROOT) bin/lab vm bin/vfio.test -test.v -test.run=TestKernel

.PHONY: test-packages
test-packages: ## Build NVIDIA's real driver with real apt and load it under real Secure Boot, and run real dnf and zypper; RUN=regexp picks some
	go test -c -tags kernel -o bin/kernel.test ./internal/agent/ops/driver
	go test -c -tags packages -o bin/packages.test ./lab/packagetest
	cd lab/packagetest && $(AS_ROOT) unshare --mount ../../bin/packages.test -test.v -test.timeout=60m -test.run='$(RUN)'

# An emulated machine's clock runs slow, so `lab vm-host` keeps the time limit.
test-vm: build test-packages ## Run test-packages, and the main job on Debian's kernel with cgroup v2, under qemu; SECURITY=apparmor or selinux picks one of the two runs
	go test -c -tags e2e,vm -o bin/vm.test ./test/e2e
	@failed=; for module in $(or $(SECURITY),apparmor selinux); do \
		$(AS_ROOT) bin/lab vm-host --security=$$module bin/vm.test -test.v -test.run='^TestVM.*$(RUN)' || failed="$$failed $$module"; \
	done; test -z "$$failed" || { echo "Failed with:$$failed"; exit 1; }

bin/e2e.test: FORCE
	go test -c -tags e2e -o $@ ./test/e2e

bench: build bin/e2e.test ## Run the benchmarks and print one table; BENCH=regexp picks some
	go build -o bin/bench ./hack/bench
	$(AS_ROOT) bin/bench '$(or $(BENCH),.)'

campaign: build bin/e2e.test ## Run a long campaign of FAULTS faults for each SEED, as in SEED=1,2,3
	cd test/e2e && $(AS_ROOT) ../../bin/e2e.test -test.v -test.timeout=0 -test.run=TestCampaignOfFaults -faults=$(or $(FAULTS),300) -seed='$(or $(SEED),1)'

.PHONY: test-queue
test-queue: build ## Run a queue of Jobs through each change and fault; MODES=whole,slices,mig,dra and RUN=regexp pick some
	go test -c -tags e2e,queue -o bin/queue.test ./test/e2e
	cd test/e2e && $(AS_ROOT) ../../bin/queue.test -test.v -test.timeout=0 -test.run='^TestQueue.*$(RUN)' $(if $(MODES),-modes=$(MODES))

.PHONY: test-gpu test-gpu-simulated record-gpu
test-gpu: bin/gpuwright-test-gpu ## Check this machine's real GPUs against the simulation; the program can be copied to another
	bin/gpuwright-test-gpu

test-gpu-simulated: bin/gpuwright-test-gpu ## Test that program on simulated GPUs
	go test -c -tags e2e -o bin/gputest.test ./lab/gputest
	cd lab/gputest && $(AS_ROOT) ../../bin/gputest.test -test.v -test.parallel=8 -test.run='OnTheSimulation' $(GPUTEST_FLAGS)

.PHONY: test-acceptance test-ptx
test-acceptance: ## Run the thorough test on 100 sets of good simulated GPUs with noise
	$(MAKE) --no-print-directory test-gpu-simulated GPUTEST_FLAGS='-seeds=100 -test.parallel=2 -test.timeout=0 -test.run=TestTheThoroughTest'

test-ptx: ## Check the thorough test's kernels with NVIDIA's assembler; PTXAS=/a/ptxas:/b/ptxas names that of CUDA 11 and a current one
	go test -count=1 -tags ptxas ./internal/node/probe/kernels

record-gpu: ## Record the simulation's answers, which test-gpu compares with
	$(MAKE) --no-print-directory test-gpu-simulated GPUTEST_FLAGS='-record -test.run=TestEachModel'

bin/gpuwright-test-gpu: $(OWN_WORK)/image.tar FORCE
	go build -tags withimage -overlay $(OWN_WORK)/overlay.json -ldflags '$(LINK)' -o $@ ./lab/cmd/gputest

test-race: compiler-$(NATIVE) ## Run the unit tests with the race detector
	CGO_ENABLED=1 go test -race $(or $(RACE_PACKAGES),./...)

fuzz: ## Fuzz each parser for FUZZTIME
	@grep -ro --include='*_test.go' '^func Fuzz[A-Za-z]*' api cmd internal | while IFS=': ' read -r file _ target; do \
		echo "$$file $$target"; go test -run='^$$' -fuzz="^$$target$$" -fuzztime=$(or $(FUZZTIME),30s) ./$$(dirname $$file) || exit; done

# The release that the tests upgrade from, this source as a release, and the CLI as `go install` makes it.
e2e-builds: bin/previous/$(PREVIOUS_RELEASE)
	$(MAKE) --no-print-directory dist PLATFORMS=linux-$(NATIVE) IMAGE_ARCHS=$(NATIVE) DIST=bin/dist
	GOBIN=$(CURDIR)/bin/go-install go install -ldflags '-s -w' ./cmd/gpuwright

# The previous release is built once, by its own Makefile. Its CLI and chart are kept, beside an empty file that names the commit.
bin/previous/$(PREVIOUS_RELEASE):
	@git cat-file -e $(@F) 2>/dev/null || { echo 'The upgrade tests build the previous release from commit $(@F), which this checkout lacks.' \
		'Use a full clone, or run `git fetch --unshallow` in a shallow one.' >&2; exit 1; }
	rm -rf $(@D) && mkdir -p $(@D)/source
	git archive --output=$(@D)/source.tar $(@F) && tar -xf $(@D)/source.tar -C $(@D)/source
	MAKEFLAGS= $(MAKE) --no-print-directory -C $(@D)/source bin/gpuwright
	cd $(@D) && mv source/bin/gpuwright gpuwright && mv source/charts/gpuwright chart && rm -rf source source.tar && touch $(@F)

test-e2e: build e2e-builds bin/e2e.test bin/tools/prometheus ## Run all end-to-end tests, in labs of their own; RUN=regexp picks some
	cd test/e2e && $(AS_ROOT) ../../bin/e2e.test -test.v -test.parallel=3 -test.timeout=60m -test.run='$(RUN)' $(E2E_FLAGS)

# The CLI for other systems may import no code for Linux hosts but the probe's client. Only `make dist` compiles it, which takes minutes.
lint: bin/tools/golangci-lint compiler-$(NATIVE) ## Type-check and lint all code
	go build ./...
	imports=$$(GOOS=darwin go list -deps ./cmd/gpuwright) && ! echo "$$imports" | grep -E '/internal/(node|agent)' | grep -v '/node/probe$$'
	bin/tools/golangci-lint run ./...
	CGO_ENABLED=1 bin/tools/golangci-lint run $(CGO_PACKAGES)

generate: bin/tools/controller-gen ## Regenerate the CRDs, the deep-copy code and the reference in the docs
	bin/tools/controller-gen object crd paths=./api/... output:crd:dir=charts/gpuwright/templates/crds
	sed -i "/controller-gen.kubebuilder.io\/version:/a\    gpuwright.io/version: '{{ .Chart.AppVersion }}'" charts/gpuwright/templates/crds/*.yaml
	go run ./hack/reference

check-generated: generate ## Fail if a generated file or go.mod is out of date
	go mod tidy -diff
	@changed=$$(git status --porcelain -- $(GENERATED)) && test -z "$$changed" || { git status --short -- $(GENERATED); echo 'Run `make generate` and commit the result.'; exit 1; }

clean: ## Remove what was built
	rm -rf bin dist

compiler-%: FORCE
	@command -v $(call compiler,$*) >/dev/null || { echo 'Installing $(call compiler,$*)'; $(AS_ROOT) sh -c 'apt-get update -qq && apt-get install -y -qq --no-install-recommends \
		$(if $(filter $(NATIVE),$*),gcc libc6-dev,gcc-$(subst _,-,$(patsubst %-gcc,%,$(call compiler,$*))) libc6-dev-$*-cross)'; }

bin/gpuwright: $(OWN_WORK)/image.tar FORCE
	go build -tags withimage -overlay $(OWN_WORK)/overlay.json -ldflags '$(LINK)' -o $@ ./cmd/gpuwright

$(RELEASE)-%: FORCE
	GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$(basename $*))) \
		go build -tags withimage -overlay $(DIST_WORK)/overlay.json -ldflags '$(LINK)' -o $@ ./cmd/gpuwright

bin/lab: FORCE
	go build -o $@ ./lab/cmd/lab

$(OWN_WORK)/%: override IMAGE_ARCHS := $(NATIVE)
$(OWN_WORK)/checksums: $(call programs,$(OWN_WORK),$(NATIVE))
$(DIST_WORK)/checksums: $(call programs,$(DIST_WORK),$(IMAGE_ARCHS))

# Go knows what is out of date. It touches a program that is not, so an image's inputs are compared by content.
$(OWN_WORK)/checksums $(DIST_WORK)/checksums: $(wildcard hack/image/*.go internal/cli/oci/*.go)
	@sha256sum $^ > $@.new; cmp -s $@.new $@ && rm $@.new || mv $@.new $@

%/image.tar: %/checksums
	go run ./hack/image $@ $(VERSION) $* $(foreach arch,$(IMAGE_ARCHS),$(arch)=$(call compiler,$(arch)))
	@echo '{"Replace": {"$(EMBEDDED)": "$@"}}' > $*/overlay.json

# Each of these is in a directory that is named after its architecture.
.SECONDEXPANSION:
FOR_IMAGE = GOOS=linux GOARCH=$(*F)
WITH_CGO = $(FOR_IMAGE) CC=$(call compiler,$(*F)) CGO_ENABLED=1 go build -tags netgo,osusergo

# gRPC's tracing brings text/template, beside which the linker keeps every exported method: a quarter of the program.
%/gpuwrightd: FORCE
	$(FOR_IMAGE) go build -tags grpcnotrace -ldflags '$(LINK)' -o $@ ./cmd/gpuwrightd

%/gpuwright-probe: FORCE | compiler-$$(notdir $$*)
	$(WITH_CGO) -ldflags '$(LINK)' -o $@ ./cmd/gpuwright-probe

# The linker warns that a static program cannot dlopen. The hook that would is never named in a spec.
%/gpuwright-hook: FORCE | compiler-$$(notdir $$*)
	$(WITH_CGO) -ldflags '$(LINK) -linkmode external -extldflags "-static -Wl,--no-warnings"' -o $@ ./cmd/gpuwright-hook

bin/tools/%: hack/tools/%/go.mod
	go build -C hack/tools/$* -o $(CURDIR)/$@ tool

# The package is only unpacked: to install it would start a service.
bin/tools/prometheus:
	rm -rf $@.deb.d && mkdir -p $@.deb.d
	cd $@.deb.d && { apt-get download -qq prometheus || { $(AS_ROOT) apt-get update -qq && apt-get download -qq prometheus; }; }
	cd $@.deb.d && { apt-get download -qq promtool 2>/dev/null || true; } && for deb in *.deb; do dpkg -x $$deb .; done
	mv $@.deb.d/usr/bin/promtool $@.deb.d/usr/bin/prometheus $(@D)/ && touch $@ && rm -rf $@.deb.d
