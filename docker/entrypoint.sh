#!/bin/sh
# `[FLAG...]` runs the master and `worker [FLAG...]` a worker. Anything else is run as it is.
set -eu

role=
case ${1:--} in
  worker) role=worker; shift ;;
  -*) ;;
  *) exec "$@" ;;
esac

config=/etc/drover/drover.toml
for word; do
  case $word in --config | --config=*) config= ;; esac
done

exec droverd $role ${config:+--config "$config"} --metrics-listen "$DROVER_METRICS_LISTEN" "$@"
