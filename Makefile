# Programs other than Rust's are fetched into .tools by scripts/tools.sh. ARGS goes to the demo, the tests or the benchmark.
.PHONY: help build demo test test-node test-long lint bench
.NOTPARALLEL:

# One choice of packages and features for every debug build, so that each dependency is compiled once.
WORKSPACE := --locked --workspace --all-features
# Where CI is set no test may be skipped, and some need root. Cargo still builds as the user.
TEST := cargo test $(WORKSPACE) --no-fail-fast
TEST += $(if $(CI),--config 'target."cfg(unix)".runner = ["$(CURDIR)/scripts/as-root.sh"]')
LINT := .tools/lint/bin
# The black-box tests mostly wait.
export RUST_TEST_THREADS ?= 8

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-10s %s\n", $$1, $$2}' Makefile

build:
	cargo build $(WORKSPACE)

demo: build ## Show a claim binding and its data being archived; ARGS=--keep leaves it running
	scripts/tools.sh kube
	target/debug/demo $(ARGS)

test: build ## Unit tests, and black-box tests and fault sweeps against a real control plane
	scripts/tools.sh kube helm3 prometheus
	$(TEST) -- $(ARGS)
	$(if $(ARGS),,PV_KIND=csi $(TEST) --test blackbox -- provisioning:: reclaiming:: undelete:: recovery:: restoring:: moving::)

# Cargo builds the tests as the user, and the lab runs them as root.
test-node: ## The image on a real kubelet with kernel NFS; needs root or sudo, and e2e/nodelab/install.sh once
	cargo test $(WORKSPACE) --test node \
	  --config 'target."cfg(unix)".runner = ["$(CURDIR)/e2e/nodelab/run.sh"]' -- --nocapture --test-threads 4 $(ARGS)

test-long: build ## What is too slow for CI: long histories, turns with the released binary, installs, the oldest Kubernetes, csi PVs, the whole node suite
	scripts/tools.sh kube kube-oldest helm3 prometheus
	scripts/build-released.sh
	$(TEST) -- --ignored --nocapture --test-threads 4
	scripts/check-install.sh
	KUBE_TOOLS=kube-oldest $(TEST) --test blackbox
	PV_KIND=csi $(TEST) --test blackbox
	NODELAB_POSTGRESQL=1 NODELAB_TWO_NODES=1 $(MAKE) test-node ARGS=--include-ignored

lint: ## Formatting, clippy, the build for macOS, licences, shell, workflows, the chart, and drift of deploy/
	scripts/tools.sh lint kube
	cargo fmt --all --check
	cargo clippy $(WORKSPACE) --lib --bins --tests --test node -- -D warnings
	scripts/check-macos.sh
	$(LINT)/cargo-deny --locked check --hide-inclusion-graph licenses bans sources
	$(LINT)/shellcheck -x .ci/run scripts/*.sh e2e/nodelab/*.sh
	$(LINT)/actionlint -shellcheck $(LINT)/shellcheck .github/workflows/*
	.tools/kube/bin/helm lint --strict charts/nfs-provisioner --set nfs.server=nfs.example.com,image.repository=example.com/image
	scripts/render-deploy.sh --check

# The benchmark plays the floor, so it is optimised too.
bench: ## Time the release binary beside a floor measured in the same run
	scripts/tools.sh kube
	cargo build --locked --release
	NFS_PROVISIONER_BIN=target/release/nfs-provisioner cargo run --locked -p e2e --bin bench \
	  --target-dir target/bench --config profile.dev.opt-level=2 -- $(ARGS)
