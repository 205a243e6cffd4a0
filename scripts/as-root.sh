#!/usr/bin/env bash
# Runs a command as root, with this user's variables and PATH.
set -euo pipefail
((EUID == 0)) || exec sudo --preserve-env env "PATH=$PATH" "$@"
exec "$@"
