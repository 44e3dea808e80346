#!/usr/bin/env bash
# test-matrix.sh [PYTEST_ARGUMENT...]: the suite on each CPython, as root and as an ordinary user.
#
# One abi3 wheel serves them all. PYTHONS and USERS narrow the matrix.
# shellcheck source=scripts/rig.sh
source "$(dirname "$0")/rig.sh"

: "${PYTHONS:=3.11 3.12 3.13}"
if ((EUID == 0)); then
    : "${USERS:=root nobody}"
else
    USERS=$(id --user --name)
    echo "Only as $USERS: run this as root to test both kinds of user."
fi

# Another user may not be able to enter the checkout or this user's home, so all is copied.
run=$(mktemp --directory)
trap 'rm -rf "$run"' EXIT
chmod 755 "$run"

# as USER COMMAND...
as() {
    local become=()
    [[ $1 == "$(id --user --name)" ]] ||
        become=(setpriv --reuid "$1" --regid "$(id --group "$1")" --clear-groups)
    "${become[@]}" env USER="$1" LOGNAME="$1" "${@:2}"
}

results=()
for version in $PYTHONS; do
    python=$run/python-$version copy=$run/checkout-$version
    conda_create "python=$version" "$python"
    mkdir "$copy" "$copy/.cache"
    { git ls-files --cached --others --exclude-standard && ls dist/*.whl; } |
        xargs --delimiter '\n' cp --parents --target-directory "$copy"
    "$python/bin/python" scripts/make_venv.py "$copy/.venv" test
    "$copy/.venv/bin/python" -m pip install --quiet dist/*.whl

    for user in $USERS; do
        echo "CPython $version as $user"
        chown --recursive "$user:" "$copy"
        scratch=$(TMPDIR=/tmp as "$user" mktemp --directory)
        outcome=passed
        # A test that needs namespaces may not skip under CI=true.
        as "$user" env --chdir "$copy" CI=true HOME="$copy/.cache" TMPDIR="$scratch" \
            PATH="$copy/.venv/bin:/usr/sbin:/usr/bin:/sbin:/bin" \
            python -m pytest -n 3 "$@" || outcome=FAILED
        rm -rf "$scratch"
        results+=("CPython $version as $user: $outcome")
    done
done

printf '%s\n' "${results[@]}"
[[ ${results[*]} != *FAILED* ]]
