#!/bin/bash
# Downloads the wheels for /tmp/requirements.txt into /tmp/wheels.
# Exits with 96 if there is no pip, and with 97 if the index cannot be reached.
#
# usage: pip.sh [PIP_FLAG...]
export HOME=/tmp
cd /tmp || exit
python3 -m pip --version >/dev/null || exit 96
[[ ! -e ca.crt ]] || export PIP_CERT=/tmp/ca.crt SSL_CERT_FILE=/tmp/ca.crt
mkdir wheels
python3 -m pip download --disable-pip-version-check --no-cache-dir --no-input --progress-bar off --retries 3 \
  --only-binary :all: --dest wheels --requirement requirements.txt "$@" 2>&1 | tee log
((PIPESTATUS[0] != 0)) || exit 0
# pip ends with the same words and status for a wrong name as for an index that is down.
! grep -qE 'Retry\(total=0|Could not fetch URL' log || exit 97
exit 1
