# From the top of the checkout: docker build --file packaging/container/Dockerfile --tag syshold:0.2.0 .
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package syshold && cargo build --locked --release --package syshold-kube

FROM docker.io/library/debian:bookworm-slim
# Undo and the proof of a push read a repository's objects with git.
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates git && rm -r /var/lib/apt/lists \
    && useradd --uid 1000 --create-home agent
COPY --from=build /src/target/release/syshold /src/target/release/syshold-kube /usr/local/bin/
USER 1000
WORKDIR /home/agent
CMD ["syshold", "doctor"]
