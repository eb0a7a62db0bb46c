#!/bin/bash
# An EMR bootstrap action that installs terafit, on x86 or Graviton. Running it again changes nothing.
set -euo pipefail

usage() {
    cat >&2 <<'END'
usage: bootstrap.sh WHEEL [options]

Installs the terafit wheel at WHEEL (s3:// or a path), with its dependencies, in PREFIX/venv.

  --prefix FOLDER         where to install (default /opt/terafit)
  --python COMMAND        Python 3.11 or later (default python3.11)
  --extra NAME            also install this extra, such as lakes
  --pin NAME==VERSION     the version of a dependency; may be repeated
  --wheelhouse S3_FOLDER  take the dependencies from there, not from pip's index
  --shutdown-after N      power this node off in N minutes, which ends the cluster
  --report S3_FILE        on failure, copy the output there
END
    exit 2
}

wheel='' prefix=/opt/terafit python=python3.11 extra='' pins=() wheelhouse='' minutes='' report=''
while (($#)); do
    if [[ $1 != -* && -z $wheel ]]; then
        wheel=$1
        shift
        continue
    fi
    [[ -n ${2-} ]] || usage
    case $1 in
    --prefix) prefix=$2 ;;
    --python) python=$2 ;;
    --extra) extra=[$2] ;;
    --pin) pins+=("$2") ;;
    --wheelhouse) wheelhouse=$2 ;;
    --shutdown-after) minutes=$2 ;;
    --report) report=$2 ;;
    *) usage ;;
    esac
    shift 2
done
[[ $wheel == *.whl && $prefix == /?* && $minutes =~ ^([1-9][0-9]*)?$ ]] || usage

fail() {
    echo "bootstrap.sh: $*" >&2
    exit 1
}

within() {
    local seconds=$1 status=0
    shift
    timeout --kill-after=10 "$seconds" "$@" || status=$?
    ((status != 124)) || fail "gave up after $seconds s on: $*"
    return "$status"
}

fetch() {
    if [[ $1 == s3://* ]]; then
        within 600 aws s3 cp --only-show-errors "$@"
    else
        cp -- "$1" "$2"
    fi
}

install_terafit() {
    mkdir -p "$prefix" 2>/dev/null || sudo install -d -o "$(id -u)" -g "$(id -g)" "$prefix"
    exec 9>"$prefix/lock"
    flock --wait 1800 9 || fail "another installation has held $prefix/lock for 30 minutes"

    # First, so that it also covers what follows; and once, so that a second run does not put it off.
    if [[ -n $minutes && ! -e $prefix/shutdown-scheduled ]]; then
        sudo shutdown -h "+$minutes" "terafit: the cluster has reached its deadline"
        touch "$prefix/shutdown-scheduled"
    fi

    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "$python is not Python 3.11 or later, which EMR has from emr-7.1.0 on"

    local venv=$prefix/venv copy=$scratch/${wheel##*/} wanted
    fetch "$wheel" "$copy"
    printf '%s\n' "${pins[@]}" >"$scratch/pins"
    wanted=$({ cat "$copy" "$scratch/pins" && echo "$extra" && "$python" -VV; } | sha256sum)
    if [[ -e $venv/installed && $(<"$venv/installed") == "$wanted" ]]; then
        echo "terafit is already installed in $venv"
        return
    fi

    # pip picks the wheels for this processor. Nothing is built, since a node may have no compiler.
    local options=(--only-binary :all: --constraint "$scratch/pins" --no-cache-dir --no-input)
    if [[ -n $wheelhouse ]]; then
        mkdir "$scratch/wheelhouse"
        fetch "$wheelhouse" "$scratch/wheelhouse" --recursive
        options+=(--no-index --find-links "$scratch/wheelhouse")
    fi
    "$python" -m venv --clear "$venv"
    within 900 "$venv/bin/python" -m pip install --disable-pip-version-check "${options[@]}" "$copy$extra" ||
        fail "pip could not install terafit; nodes with no route to a package index need --wheelhouse"
    "$venv/bin/terafit" --help >/dev/null
    echo "$wanted" >"$venv/installed"
    echo "terafit is installed in $venv"
}

finish() {
    local status=$?
    # EMR's own logs reach S3 minutes late, or never if the cluster ends first.
    if ((status)) && [[ -n $report ]]; then
        timeout 60 aws s3 cp --only-show-errors "$scratch/output" "$report" || true
    fi
    rm -rf "$scratch"
}

umask 022 # YARN's containers run as another user.
scratch=$(mktemp -d)
trap finish EXIT
install_terafit 2>&1 | tee "$scratch/output" >&2
