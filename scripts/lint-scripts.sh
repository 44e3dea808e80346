#!/usr/bin/env bash
# lint-scripts.sh: shellcheck on the shell scripts, and actionlint on the workflow.
# shellcheck source=scripts/rig.sh
source "$(dirname "$0")/rig.sh"

provide "$DOWNLOADS/linters" conda_create actionlint shellcheck
PATH=$DOWNLOADS/linters/bin:$PATH
git ls-files -z '*.sh' .ci/run | xargs --null shellcheck --external-sources --severity warning
actionlint
