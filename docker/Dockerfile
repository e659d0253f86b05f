# From the repository's root:  docker build -f docker/Dockerfile -t drover:0.1.0 .
#
# Debian 12's gRPC lacks security fixes (docs/security.md), so this takes gRPC and what it links from
# conda-forge, into /opt/grpc. Every other library is Debian's.

ARG BASE=debian:bookworm-slim
# Any image that has /bin/micromamba.
ARG MICROMAMBA=mambaorg/micromamba:2

FROM $MICROMAMBA AS micromamba

FROM $BASE AS build
WORKDIR /src
COPY packaging/debian/build-packages packaging/debian/
RUN apt-get update \
 && grep -Ev '^#|absl|grpc|protobuf' packaging/debian/build-packages \
  | xargs apt-get install -y --no-install-recommends ca-certificates ccache libunwind8
COPY --from=micromamba /bin/micromamba /usr/local/bin/
ARG GRPC=1.83
# On a network that has its own certificate authority:  --secret id=ca,src=BUNDLE
RUN --mount=type=secret,id=ca \
    ca=/run/secrets/ca; [ -s $ca ] || ca=/etc/ssl/certs/ca-certificates.crt; \
    micromamba create -q -y --root-prefix /opt/mamba --prefix /opt/grpc --ssl-verify $ca \
      --override-channels -c conda-forge "libgrpc=$GRPC" zlib
# For the stacks of Python jobs. Only its one program is copied, and that uses Debian's libunwind8.
ARG PY_SPY=0.4
RUN --mount=type=secret,id=ca \
    ca=/run/secrets/ca; [ -s $ca ] || ca=/etc/ssl/certs/ca-certificates.crt; \
    micromamba create -q -y --root-prefix /opt/mamba --prefix /opt/py-spy --ssl-verify $ca \
      --override-channels -c conda-forge --no-deps "py-spy=$PY_SPY"
COPY CMakeLists.txt ./
COPY cmake cmake
COPY proto proto
COPY client client
COPY server server
# How many compilers run at once; each takes up to a gigabyte. The default is one for each CPU.
ARG JOBS
ARG WERROR=OFF
# The old kind of run path also counts for the libraries' own needs, so libpq and gRPC share one OpenSSL.
RUN --mount=type=cache,target=/var/cache/drover-ccache \
    export CCACHE_DIR=/var/cache/drover-ccache \
 && cmake -B build -G Ninja -DDROVER_TESTS=OFF -DDROVER_WERROR=$WERROR -DCMAKE_UNITY_BUILD=ON \
      -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_PREFIX_PATH=/opt/grpc -DCMAKE_INSTALL_PREFIX=/usr \
      -DCMAKE_EXE_LINKER_FLAGS='-L/opt/grpc/lib -Wl,-rpath,/opt/grpc/lib,--disable-new-dtags' \
 && cmake --build build --parallel "${JOBS:-$(nproc)}" --target droverd drover -- -k 0
# Only now what needs no compiling.
COPY LICENSE ./
COPY docs docs
COPY helm/drover/monitoring helm/drover/monitoring
COPY packaging packaging
COPY docker/collect-libraries.sh docker/
RUN DESTDIR=/staged cmake --install build --component programs --strip \
 && rm -r /staged/usr/lib \
 && install -D -m 644 packaging/drover.toml /staged/etc/drover/drover.toml \
 && install -D /opt/py-spy/bin/py-spy /staged/usr/bin/py-spy \
 && docker/collect-libraries.sh /staged >/runtime-packages

FROM $BASE
COPY --from=build /runtime-packages /tmp/
# Anyone may write to the data folder, so that --user works. What droverd puts there is private.
RUN groupadd --gid 10001 drover \
 && useradd --uid 10001 --gid drover --home-dir /work drover \
 && install -d -o drover -g drover /work \
 && install -d -o drover -g drover -m 1777 /var/lib/drover \
 && apt-get update \
 && DEBIAN_FRONTEND=noninteractive xargs -a /tmp/runtime-packages \
      apt-get install -y --no-install-recommends ca-certificates tini tzdata \
 && rm -rf /tmp/* /var/lib/apt/lists/*
COPY --from=build /staged /
COPY docker/entrypoint.sh /usr/local/bin/drover-entrypoint
COPY docker/healthcheck.sh /usr/local/bin/drover-healthcheck

LABEL org.opencontainers.image.title=Drover \
      org.opencontainers.image.description="A job scheduler for work that can hang" \
      org.opencontainers.image.licenses=Apache-2.0
ENV DROVER_DATA_DIR=/var/lib/drover DROVER_METRICS_LISTEN=0.0.0.0:9464 LANG=C.UTF-8
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /work
VOLUME /var/lib/drover
EXPOSE 7400 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["drover-healthcheck"]
# tini reaps the orphans of `docker exec`, and passes signals on.
ENTRYPOINT ["tini", "--", "drover-entrypoint"]
CMD []
