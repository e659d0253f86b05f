# Drover with tools of your own:  docker build -t drover-ocr:0.1.0 docker/ocr

ARG DROVER=drover:0.1.0
FROM $DROVER
USER root
RUN apt-get update \
 && apt-get install -y --no-install-recommends tesseract-ocr tesseract-ocr-eng poppler-utils \
 && rm -rf /var/lib/apt/lists/*
COPY drover.toml /etc/drover/drover.toml
USER 10001:10001
