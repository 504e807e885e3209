#!/bin/sh
# Usage: worker.sh /usr/sbin/sshd -De
#
# Runs the server through which the launcher starts ranks. Kubernetes sends SIGTERM to process 1
# alone, and sshd would not pass it on. This does, and keeps the pod up while the job saves.

children() { grep -ls "^PPid:[[:space:]]*$1\$" /proc/[0-9]*/status | cut -d/ -f3; }

ranks_under() {
    for child in $(children "$1"); do
        if grep -qsx heter-ps "/proc/$child/comm"; then echo "$child"; else ranks_under "$child"; fi
    done
}

drain() {
    sessions=$(children "$server") ranks=$(ranks_under "$server")
    # Without the server no new rank starts here, while its sessions go on.
    for process in $server $ranks; do kill -s TERM "$process"; done
    for session in $sessions; do
        while grep -qs '^State:[[:space:]]*[^Z[:space:]]' "/proc/$session/status"; do sleep 0.2; done
    done
    exit 0
}

"$@" &
server=$!
trap drain TERM INT
wait "$server"
