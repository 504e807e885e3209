#!/bin/sh
# Usage: launcher.sh SECONDS mpirun ...
#
# MPICH does not wait for the pods' names to appear in DNS. This runs the command once every worker
# answers and can find the launcher, and fails if that takes longer than SECONDS.
set -eu

seconds=$1 deadline=$(($(date +%s) + $1))
shift
while IFS=': ' read -r host _; do
    until timeout 20 ssh -n "$host" getent hosts "$(hostname)" >/dev/null; do
        if [ "$(date +%s)" -ge "$deadline" ]; then
            echo "error: $host is not ready after $seconds s; see 'kubectl get pods'" >&2
            exit 1
        fi
        sleep 1
    done
done <"${HYDRA_HOST_FILE:-/etc/mpi/hostfile}"
exec "$@"
