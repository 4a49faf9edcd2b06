#!/usr/bin/env bash
# Installs the peers that `python -m benchmarks` compares against, under benchmarks/.peers/.
# promptfoo needs Node 22 or newer: the one on the PATH, or else one that micromamba fetches.
set -euo pipefail
peers="$(cd "$(dirname "$0")" && pwd)/.peers"
mkdir -p "$peers/promptfoo"

python_peer() {
    "${PYTHON:-python3}" -m venv "$peers/$1"
    "$peers/$1/bin/pip" install --quiet "${@:2}"
}
python_peer inspect inspect-ai==0.3.299 openai anthropic
python_peer pydantic-evals pydantic-evals==2.85.0 "pydantic-ai-slim[openai,anthropic]==2.85.0"

if ! node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null; then
    [ -d "$peers/node" ] || micromamba create --yes --quiet --prefix "$peers/node" --channel conda-forge "nodejs>=22"
    PATH="$peers/node/bin:$PATH"
fi
PLAYWRIGHT_SKIP_BROWSER_DOWNLOAD=1 npm install --prefix "$peers/promptfoo" --no-audit --no-fund promptfoo@0.126.0
