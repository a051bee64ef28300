# From the top of the repository: docker build -f deploy/Dockerfile -t logmill .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo install --locked --path broker/cli --root /out

FROM debian:bookworm-slim
# curl is for health checks.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin logmill \
    && install -d -o logmill -g logmill -m 700 /var/lib/logmill
COPY --from=build /out/bin/logmill /usr/local/bin/logmill
COPY LICENSE /usr/share/doc/logmill/
USER 10001:10001
ENV LOGMILL_DATA_DIR=/var/lib/logmill
VOLUME /var/lib/logmill
# Clients, other nodes, HTTP and Kafka.
EXPOSE 9190 9191 9180 9092
ENTRYPOINT ["logmill"]
CMD ["serve"]
