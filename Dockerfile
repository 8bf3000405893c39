FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN .ci/build-root /root-fs

FROM scratch
COPY --from=build /root-fs /
USER 65532:65532
EXPOSE 8081 9999
ENTRYPOINT ["/usr/bin/boathook"]
