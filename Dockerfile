# One image for the API's replicas and the workers of a cluster. See docs/kubernetes.md.
ARG BASE=debian:trixie-slim

FROM $BASE AS system
COPY deploy/image/install.sh /tmp/
RUN /tmp/install.sh system && rm /tmp/install.sh

FROM system AS build
COPY deploy/image/install.sh /tmp/
RUN /tmp/install.sh tools
WORKDIR /src
COPY . .
RUN npm ci --ignore-scripts && node scripts/build.mjs
RUN deploy/image/install.sh assets /out/assets && deploy/image/install.sh app /out/opt/corral
# The optional npm packages for payments and hosted providers, with spaces between them. Node finds them in /opt.
ARG PACKAGES=""
RUN [ -z "$PACKAGES" ] || npm install --prefix /out/opt --no-save --ignore-scripts $PACKAGES

FROM system
COPY --from=build /out/assets /opt/corral-assets
COPY --from=build /out/opt /opt
USER 10001:10001
ENTRYPOINT ["corral"]
