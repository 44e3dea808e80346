#!/usr/bin/env bash
# test-matrix.sh [PYTEST_ARGUMENT...]: the suite on each CPython, as an ordinary user.
#
# PYTHONS and USERS change the matrix, as in PYTHONS=3.14t USERS="root nobody". The Hermes tests are
# left to `make test`: each run would install Hermes anew, and its releases refuse CPython 3.14.
# shellcheck source=scripts/rig.sh
source "$(dirname "$0")/rig.sh"

: "${PYTHONS:=3.11 3.12 3.13 3.14 3.14t 3.15 3.15t}"
if ((EUID == 0)); then
    : "${USERS:=nobody}"
else
    USERS=$(id --user --name)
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
    mkdir -p "$copy"/{.cache,dist}
    git ls-files --cached --others --exclude-standard |
        xargs --delimiter '\n' cp --parents --target-directory "$copy"
    if [[ $version == *t ]]; then
        # Free-threaded CPython cannot load the abi3 wheel, and some of the hosts need a GIL.
        conda_create "python-freethreading=${version%t}" "$python"
        .venv/bin/maturin build --release --interpreter "$python/bin/python" --out "$copy/dist"
        groups=(test)
    else
        conda_create "python=$version" "$python"
        cp dist/*.whl "$copy/dist"
        groups=(test hosts)
    fi
    "$python/bin/python" scripts/make_venv.py "$copy/.venv" "${groups[@]}"
    "$copy/.venv/bin/python" -m pip install --quiet "$copy"/dist/*.whl

    for user in $USERS; do
        echo "CPython $version as $user"
        chown --recursive "$user:" "$copy"
        scratch=$(TMPDIR=/tmp as "$user" mktemp --directory)
        outcome=passed
        # A test that needs namespaces may not skip under CI=true.
        as "$user" env --chdir "$copy" CI=true HOME="$copy/.cache" TMPDIR="$scratch" \
            PATH="$copy/.venv/bin:/usr/sbin:/usr/bin:/sbin:/bin" \
            python -m pytest -n 3 --ignore tests/hermes "$@" || outcome=FAILED
        rm -rf "$scratch"
        results+=("CPython $version as $user: $outcome")
    done
done

printf '%s\n' "${results[@]}"
[[ ${results[*]} != *FAILED* ]]
