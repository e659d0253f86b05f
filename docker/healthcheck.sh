#!/bin/bash
# Passes while the watchdog ticks, however many jobs hang. Bash alone, so the image needs no curl.
set -eu

host=${DROVER_METRICS_LISTEN%:*}
if [[ ${DROVER_POD_IP:-} == *:* && $host == 0.0.0.0 ]]; then host=::1; fi # As the entry point has it.
exec 3<>"/dev/tcp/${host//[][]/}/${DROVER_METRICS_LISTEN##*:}"
printf 'GET /healthz HTTP/1.0\r\n\r\n' >&3
reply=$(timeout 4 cat <&3)
echo "${reply##*$'\n'}"
[[ $reply == "HTTP/1."?" 200 "* ]]
