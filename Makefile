# Programs other than Rust's are fetched into .tools by scripts/tools.sh. ARGS goes to the demo, the tests or the benchmark.
LONG := $(addprefix test-long-,moves sweeps others variants node node-disks node-healing node-copies node-copy-faults node-backups node-speed node-others servers)
.PHONY: help build demo test test-resilience test-csi test-node test-long $(LONG) lint bench
.NOTPARALLEL:

# One choice of packages and features for every debug build, so that each dependency is compiled once.
WORKSPACE := --locked --workspace --all-features
# Where CI is set no test may be skipped, and some need root. Cargo still builds as the user.
TEST := cargo test $(WORKSPACE) --no-fail-fast
TEST += $(if $(CI),--config 'target."cfg(unix)".runner = ["$(CURDIR)/scripts/as-root.sh"]')
# Cargo builds the tests as the user, and the lab runs them as root.
NODE := NODELAB_POSTGRESQL=1 cargo test $(WORKSPACE) --test node
NODE += --config 'target."cfg(unix)".runner = ["$(CURDIR)/e2e/nodelab/run.sh"]' -- --nocapture --test-threads 4
SLOW := --ignored --nocapture --test-threads 4
OF_MOVES := sweep::exports:: sweep::cut_overs::move_
OF_HEALING := healing::
OF_COPIES := live_copies::
OF_COPY_FAULTS := live_copy_faults::
OF_DISKS := disks:: disk_settings:: fencing:: plugin:: plugin_faults::
OF_SPEED := speed:: timing::
LINT := .tools/lint/bin
# The black-box tests mostly wait.
export RUST_TEST_THREADS ?= 8

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-22s %s\n", $$1, $$2}' Makefile

build:
	cargo build $(WORKSPACE)

demo: build ## Show a claim binding and its data being archived; ARGS=--keep leaves it running
	scripts/tools.sh kube
	target/debug/demo $(ARGS)

# CI runs these four tiers. They leave out only the tests that are marked `#[ignore]`.
test: build ## Unit tests, and black-box tests against a real control plane
	scripts/tools.sh kube helm3 prometheus backup
	$(TEST) -- $(ARGS)

test-resilience: build ## Crashes, outages, fault sweeps and random histories
	scripts/tools.sh kube backup
	$(TEST) --test resilience -- $(ARGS)

test-csi: build ## The life of a volume once more, with csi PVs
	scripts/tools.sh kube
	PV_KIND=csi $(TEST) --test blackbox -- $(or $(ARGS),provisioning:: reclaiming:: undelete:: recovery:: restoring:: moving::)

test-node: ## The image on a real kubelet with kernel NFS; needs root or sudo, and e2e/nodelab/install.sh once
	$(NODE) $(ARGS)

# For each suite, one part runs the ignored tests that no other part chooses. So every test belongs to a part.
test-long: $(LONG) ## What is too slow for CI: all the parts below, each of which fits an hour

test-long-moves: build ## The fault sweeps of moves
	scripts/tools.sh kube
	$(TEST) --test resilience -- $(SLOW) $(OF_MOVES)

test-long-sweeps: build ## The other fault sweeps
	scripts/tools.sh kube backup
	$(TEST) --test resilience -- $(SLOW) sweep:: $(addprefix --skip ,$(OF_MOVES))

test-long-others: build ## Long histories, and every other slow test that needs no node
	scripts/tools.sh kube helm3 prometheus backup
	$(TEST) -- $(SLOW)
	$(TEST) --test resilience -- $(SLOW) --skip sweep::

test-long-variants: build ## cargo install, and the black-box tests on the oldest Kubernetes and with csi PVs
	scripts/tools.sh kube kube-oldest backup
	scripts/check-install.sh
	KUBE_TOOLS=kube-oldest $(TEST) --test blackbox
	PV_KIND=csi $(TEST) --test blackbox

test-long-node: ## CI's node tests, on images that are optimised as a release's
	$(NODE)

test-long-node-disks: ## The slow node tests of the node plugin and disks, on two nodes
	NODELAB_TWO_NODES=1 $(NODE) --ignored $(OF_DISKS)

test-long-node-healing: ## Disks whose server forgets its clients
	NODELAB_TWO_NODES=1 $(NODE) --ignored $(OF_HEALING)

test-long-node-copies: ## Snapshots of disks that are in use
	NODELAB_TWO_NODES=1 $(NODE) --ignored $(OF_COPIES)

test-long-node-copy-faults: ## A fault at each step of such a snapshot
	NODELAB_TWO_NODES=1 $(NODE) --ignored $(OF_COPY_FAULTS)

test-long-node-backups: ## The drills, in which the server and the cluster are lost
	$(NODE) --ignored backups::

test-long-node-speed: ## The node tests that measure time or memory, each alone on the node
	NODELAB_TWO_NODES=1 $(NODE) --ignored $(OF_SPEED)

test-long-node-others: ## The other slow node tests
	$(NODE) --ignored $(addprefix --skip ,$(OF_DISKS) $(OF_HEALING) $(OF_COPIES) $(OF_COPY_FAULTS) $(OF_SPEED) backups:: journey::)

test-long-servers: ## The journey on every stand-in server
	NODELAB_ZFS=1 $(NODE) --include-ignored journey::

# Beside --tests, cargo ignores each --test, and so would leave out the suites that `cargo test` does not run by itself.
lint: ## Formatting, clippy, the build for macOS, licences, shell, workflows, the chart, and drift of deploy/
	scripts/tools.sh lint kube
	cargo fmt --all --check
	cargo clippy $(WORKSPACE) --lib --bins --tests -- -D warnings
	cargo clippy $(WORKSPACE) --test resilience --test node -- -D warnings
	scripts/check-macos.sh
	$(LINT)/cargo-deny --locked check --hide-inclusion-graph licenses bans sources
	$(LINT)/shellcheck -x .ci/run scripts/*.sh e2e/nodelab/*.sh
	$(LINT)/actionlint -shellcheck $(LINT)/shellcheck .github/workflows/*
	.tools/kube/bin/helm lint --strict charts/nfs-provisioner --set nfs.server=nfs.example.com,image.repository=example.com/image
	scripts/render-deploy.sh --check

# The benchmark plays the floor, so it is optimised too.
bench: ## Time the release binary beside a floor measured in the same run
	scripts/tools.sh kube backup
	cargo build --locked --release
	NFS_PROVISIONER_BIN=target/release/nfs-provisioner cargo run --locked -p e2e --bin bench \
	  --target-dir target/bench --config profile.dev.opt-level=2 -- $(ARGS)
