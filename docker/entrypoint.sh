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
set -- "--metrics-listen=$DROVER_METRICS_LISTEN" "$@"
for word; do
  case $word in --config | --config=*) config= ;; esac
  # A chart cannot know whether its pods will get IPv6 addresses, so it writes its flags for IPv4.
  case ${DROVER_POD_IP:-} in
    *:*)
      case $word in
        --listen=0.0.0.0:* | --metrics-listen=0.0.0.0:*) word="${word%%=*}=[::]:${word##*:}" ;;
        --advertise="$DROVER_POD_IP":*) word="--advertise=[$DROVER_POD_IP]:${word##*:}" ;;
      esac
      ;;
  esac
  shift
  set -- "$@" "$word"
done

exec droverd $role ${config:+--config "$config"} "$@"
