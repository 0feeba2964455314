#!/bin/sh
# Creates .venv from the lock file, with Java for Spark if the host has none. Run from the checkout's root.
set -eu
PATH="$PATH:$PWD/.tools/bin"

has_command() { command -v "$1" >/dev/null 2>&1; }
exit_with_error() { printf '%s\n' "$@" >&2; exit 2; }

has_java() {
    for java in .venv/java/lib/jvm/bin/java "${JAVA_HOME:-.venv}/bin/java" java; do
        "$java" -XshowSettings:properties -version 2>&1 |
            grep -Eq 'java\.specification\.version = (1[7-9]|[2-9][0-9])' && return 0
    done
    return 1
}

# Checked first, so that a host that can't install Java fails before the long installation.
conda=
if ! has_java; then
    for tool in conda mamba micromamba; do
        if has_command "$tool"; then conda=$tool; fi
    done
    [ -n "$conda" ] || exit_with_error "Spark needs Java 17 or later. Install it, then run make again:" \
        "  sudo apt install default-jre-headless    # Debian, Ubuntu" \
        "  brew install --cask temurin              # macOS"
fi

expected_checksum=$({ pwd; cat .python-version pyproject.toml setup.cfg setup.py constraints.txt; } | cksum)
if [ "$expected_checksum" != "$(cat .venv/.installed 2>/dev/null)" ]; then
    if ! has_command uv; then
        echo "Installing uv"
        { python3 -m venv .tools && .tools/bin/pip install --quiet --disable-pip-version-check uv; } ||
            exit_with_error "Couldn't install uv. Install it, then run make again:" "  curl -LsSf https://astral.sh/uv/install.sh | sh"
    fi
    echo "Installing into .venv"
    uv venv --quiet --allow-existing --python "$(cat .python-version)" .venv
    uv pip install --quiet --python .venv --compile-bytecode --constraints constraints.txt --editable '.[airflow,dev]'
    echo "$expected_checksum" >.venv/.installed
fi

if [ -n "$conda" ]; then
    echo "Installing Java with $conda"
    "$conda" create --quiet --yes --prefix "$PWD/.venv/java" --override-channels --channel conda-forge 'openjdk=21'
fi
