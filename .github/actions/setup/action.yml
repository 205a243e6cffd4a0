name: Set up the tests
description: Installs Rust, and lets the tests run on Ubuntu 24.04

runs:
  using: composite
  steps:
    - run: rustup toolchain install stable --component clippy,rustfmt && rustup default stable
      shell: bash
    # Some tests mount in a user namespace, which Ubuntu restricts. In there, root can pass through the runner's home
    # only if its mode lets everyone do so.
    - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0 && chmod o+x "$HOME"
      shell: bash
