#!/usr/bin/env bash
# Prefect for a team, behind a password and with its analytics off:
#   prefect.sh server [FLAG...]             the API and UI; on loopback, unless --host says otherwise
#   prefect.sh worker CAMPAIGN [FLAG...]    registers prefect.yaml for that campaign, and runs what is due
set -euo pipefail

: "${PREFECT_API_AUTH_STRING:?set it to USER:PASSWORD, the same for the server and its workers}"
export PREFECT_SERVER_API_AUTH_STRING=$PREFECT_API_AUTH_STRING
export DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false

case ${1:-} in
server)
    exec prefect server start "${@:2}"
    ;;
worker)
    : "${PREFECT_API_URL:?set it to the server, as in http://127.0.0.1:4200/api}"
    TUNERY_CAMPAIGN=$(realpath -e -- "${2:?name a campaign file}")
    export TUNERY_CAMPAIGN
    tunery schedule --check "$TUNERY_CAMPAIGN"
    prefect work-pool create tunery --type process --overwrite
    prefect --no-prompt deploy --all --prefect-file "$(dirname -- "$0")/prefect.yaml"
    exec prefect worker start --pool tunery "${@:3}"
    ;;
*)
    echo "usage: $0 server [FLAG...] | worker CAMPAIGN [FLAG...]" >&2
    exit 2
    ;;
esac
