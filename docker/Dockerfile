# From the repository's root:  docker build -f docker/Dockerfile -t drover:0.1.0 .

ARG BASE=debian:bookworm-slim

FROM $BASE AS build
WORKDIR /src
COPY packaging/debian/build-packages packaging/debian/
RUN apt-get update \
 && grep -v '^#' packaging/debian/build-packages | xargs apt-get install -y --no-install-recommends
COPY CMakeLists.txt ./
COPY cmake cmake
COPY proto proto
COPY client client
COPY server server
# How many compilers run at once; each takes up to a gigabyte. The default is one for each CPU.
ARG JOBS
RUN cmake -B build -G Ninja -DDROVER_TESTS=OFF -DCMAKE_UNITY_BUILD=ON \
 && cmake --build build --parallel "${JOBS:-$(nproc)}" --target droverd drover
# Only now what needs no compiling.
COPY LICENSE ./
COPY docs docs
COPY helm/drover/monitoring helm/drover/monitoring
COPY packaging packaging
RUN cpack --config build/CPackConfig.cmake -D CPACK_COMPONENTS_ALL=programs -B /packages

FROM $BASE
COPY --from=build /packages/drover_*.deb /tmp/
# Anyone may write to the data folder, so that --user works. What droverd puts there is private.
RUN groupadd --gid 10001 drover \
 && useradd --uid 10001 --gid drover --home-dir /work drover \
 && install -d -o drover -g drover /work \
 && install -d -o drover -g drover -m 1777 /var/lib/drover \
 && apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      ca-certificates tini /tmp/drover_*.deb \
 && rm -rf /tmp/* /var/lib/apt/lists/*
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
