#!/bin/sh
# A whole start, status and stop script. No crash or reboot leaves anything that blocks a start.
#
#   service.sh start PIDFILE COMMAND...     The command's output is appended to PIDFILE.log.
#   service.sh status PIDFILE               Exits with 0 if it is running, and 1 if not.
#   service.sh stop PIDFILE                 Returns when it has ended, with all that it started.
set -eu

usage() {
    echo "usage: $0 start PIDFILE COMMAND... | status PIDFILE | stop PIDFILE" >&2
    exit 2
}

[ $# -ge 2 ] || usage
action=$1 pidfile=$2
shift 2

case $action in
start)
    nohup hermes-procid run --no-owner --pidfile "$pidfile" -- "$@" </dev/null >>"$pidfile.log" 2>&1 &
    # The wrapper writes its PID there once it holds the file, and exits if another does.
    until [ "$(cat "$pidfile" 2>/dev/null)" = $! ] && hermes-procid check --pidfile "$pidfile"; do
        if ! kill -0 $! 2>/dev/null; then
            tail -n 1 "$pidfile.log" >&2
            exit 1
        fi
        sleep 0.05
    done
    ;;
status) hermes-procid check --pidfile "$pidfile" ;;
stop) hermes-procid kill --pidfile "$pidfile" ;;
*) usage ;;
esac
