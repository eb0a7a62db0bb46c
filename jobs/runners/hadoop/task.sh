#!/bin/sh
# Starts a worker in its YARN container: task.sh PYTHON ARGS...
set -u

if [ -d terafit-code ]; then
    export PYTHONPATH="$PWD/terafit-code${PYTHONPATH:+:$PYTHONPATH}"
fi

# Compiled kernels go in the user's folder on this node, which outlasts the job. The driver's join them.
folders=${LOCAL_USER_DIRS:-${LOCAL_DIRS:-$PWD}}
export TERAFIT_KERNELS="${TERAFIT_KERNELS:-${folders%%,*}/terafit-kernels}"
mkdir -p "$TERAFIT_KERNELS"
for kernel in terafit-code/kernels/*; do
    kept=$TERAFIT_KERNELS/${kernel##*/}
    if [ -f "$kernel" ] && [ ! -e "$kept" ]; then
        cp "$kernel" "$kept.$$" && mv -f "$kept.$$" "$kept"
    fi
done

{ {
    "$@" 2>&1 >&3
    echo $? >status
} | tee messages >&2; } 3>&1
read -r status <status

# A worker that was killed, or had joined the run (it has reported to Hadoop), is worth another attempt.
if [ "$status" -eq 0 ] || [ "$status" -eq 137 ] || [ "$status" -eq 143 ] || grep -q '^reporter:' messages; then
    exit "$status"
fi
# One that could not start, or found no driver, is not. Its last error lines become the task's output,
# where the driver finds them without access to the container's logs.
echo "a task on ${NM_HOST:-a node} ended with status $status before it joined the run:"
grep -v '^ ' messages | tail -n 2
