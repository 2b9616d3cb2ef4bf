# The worker image. docs/deploying.md says how to run it.

ARG BASE=debian:13-slim

FROM ${BASE} AS build
WORKDIR /src
# The toolchain and the pinned libraries have layers that an edit to the sources does not rebuild.
COPY .ci/deps .ci/debian-source .ci/
RUN .ci/deps build deb
COPY .ci/pinned .ci/
COPY host/patches host/patches
# Saved sources spare the download. The pattern may match nothing, so long as another source exists.
COPY .ci/pinned .deps/archive[s] .deps/archives/
RUN .ci/pinned
COPY . .
RUN make deb

FROM ${BASE}
# More of Debian's packages, for scripts that need libraries or data.
ARG PACKAGES=
# The package knows which libraries the binary needs. Beside it go an init that reaps what scripts
# leave behind, protoc for .proto files, and busted for `neap test`.
COPY --from=build /src/build/neap_*.deb /tmp/
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        /tmp/neap_*.deb ca-certificates tini protobuf-compiler lua-busted ${PACKAGES} \
    && apt-get dist-clean \
    && rm -f /tmp/neap_*.deb /var/cache/debconf/*-old \
    && echo 'neap:x:10001:10001::/var/lib/neap:/usr/sbin/nologin' >>/etc/passwd \
    && echo 'neap:x:10001:' >>/etc/group \
    && install -d /scripts \
    && install -d -m 1777 /var/lib/neap
# The package with the well-known .proto files would bring the C library's headers along.
COPY --from=build /usr/include/google/protobuf/*.proto /usr/include/google/protobuf/

# The one folder that neap writes to. As a volume it stays writable under a read-only root, and its
# mode lets the container run as any user. It is only the default, and not NEAP_STATE_DIR, because an
# anonymous volume goes with its container: store-and-forward needs a folder that someone chose.
VOLUME /var/lib/neap
ENV NEAP_DEFAULT_STATE_DIR=/var/lib/neap TMPDIR=/var/lib/neap NEAP_ADMIN=:9464

# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
EXPOSE 9464
HEALTHCHECK --interval=10s --timeout=6s --start-period=30s CMD ["neap", "health"]
ENTRYPOINT ["tini", "-s", "--", "neap"]
CMD ["run", "/scripts"]
