#!/bin/sh
# A whole start, status, reload and stop script. No crash or reboot leaves anything that blocks a
# start. The command may stay in the foreground, or put itself in the background.
#
#   service.sh start PIDFILE COMMAND...     The command's output is appended to PIDFILE.log.
#   service.sh status PIDFILE               Exits with 0 if it is running, 1 if not, 3 in doubt.
#   service.sh reload PIDFILE               Sends it HUP. Exits as status does.
#   service.sh stop PIDFILE                 Returns when it has ended, with all that it started.
set -eu

usage() {
    echo "usage: $0 start PIDFILE COMMAND... | status PIDFILE | reload PIDFILE | stop PIDFILE" >&2
    exit 2
}

start() {
    # Leave the terminal's process group. Not by nohup: a command that inherits HUP as ignored
    # would miss a reload. macOS has no setsid, and there job control gives a new group.
    detach=$(command -v setsid) || set -m
    $detach hermes-procid run --no-owner --pidfile "$pidfile" -- "$@" </dev/null >>"$pidfile.log" 2>&1 &
    # The wrapper writes its PID there once it holds the file. It exits if another holds it, if the
    # command cannot be run, and if the command fails at once. So see it last for half a second.
    seen=0
    while [ $seen -lt 10 ]; do
        sleep 0.05
        if ! kill -0 $! 2>/dev/null; then
            tail -n 1 "$pidfile.log" >&2
            echo "$0: $1 was not started, or has exited at once" >&2
            exit 1
        fi
        if [ $seen -gt 0 ] || [ "$(cat "$pidfile" 2>/dev/null)" = $! ]; then
            seen=$((seen + 1))
        fi
    done
    hermes-procid check --pidfile "$pidfile"
}

[ $# -ge 2 ] || usage
action=$1 pidfile=$2
shift 2

case $action in
start)
    [ $# -ge 1 ] || usage
    start "$@"
    ;;
status) hermes-procid check --pidfile "$pidfile" ;;
reload) hermes-procid signal HUP --pidfile "$pidfile" ;;
stop) hermes-procid kill --pidfile "$pidfile" ;;
*) usage ;;
esac
