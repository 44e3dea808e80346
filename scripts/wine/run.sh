#!/usr/bin/env bash
# run.sh PROGRAM [ARGUMENT...]: run a Windows program in $WINEPREFIX, without a network.
# The PID namespace takes the Wine server and any leftovers with it when the program ends.
set -euo pipefail

export WINEDEBUG=${WINEDEBUG:--all} WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe="
unset DISPLAY WAYLAND_DISPLAY
isolate=(unshare --net --pid --fork --kill-child --mount-proc)
((EUID == 0)) || isolate+=(--map-root-user)
# Debian's Wine has no preloader to reserve Windows' fixed page at 0x7ffe0000. A randomised heap can
# land there, and that process then fails to start.
isolate+=(setarch --addr-no-randomize)

# asyncio needs the loopback. The server writes the registry back when it is asked to stop.
# Pipes for the standard streams keep Wine from attaching a console to the terminal.
# shellcheck disable=SC2016
"${isolate[@]}" bash -c '
    ip link set lo up
    /usr/lib/wine/wine64 "$@"
    status=$?
    /usr/lib/wine/wineserver64 --kill
    exit $status' wine "$@" < <(:) 2>&1 | cat
