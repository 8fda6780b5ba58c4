# From the repository's root:
#   docker build -f deploy/Dockerfile -t outrider .
#   docker run -p 127.0.0.1:8000:8000 -v outrider-cache:/cache outrider --model HuggingFaceTB/SmolLM2-1.7B-Instruct
# For NVIDIA GPUs, add `--target cuda` to the first command and `--gpus all` to the second.

FROM debian:12-slim AS build
SHELL ["/bin/bash", "-euo", "pipefail", "-c"]
WORKDIR /source
COPY scripts/packages.sh scripts/
RUN source scripts/packages.sh && install_missing "${build_packages[@]}" dpkg-dev
COPY . .
RUN cmake --preset release \
 && cmake --build --preset release --target outrider --parallel "$(nproc)" \
 && install -D --strip build/release/bin/outrider /out/outrider
# Debian's own tool names the packages that the program links to. It insists on a control file, even an empty one.
WORKDIR /out
RUN install -D /dev/null debian/control \
 && dpkg-shlibdeps -O outrider | sed -n 's/^shlibs:Depends=//p' >depends \
 && test -s depends

FROM debian:12-slim AS runtime
COPY --from=build /out/depends /usr/share/doc/outrider/
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get satisfy -y --no-install-recommends \
      ca-certificates "$(cat /usr/share/doc/outrider/depends)" \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --no-create-home --home-dir /cache --shell /usr/sbin/nologin outrider \
 && install -d -o outrider -g root -m 0775 /cache
COPY LICENSE /usr/share/doc/outrider/
COPY --from=build /out/outrider /usr/local/bin/

# By number, so that Kubernetes can see that it is not root.
USER 10001
# Downloads go to /cache/huggingface, and quantized weights to /cache/outrider.
ENV XDG_CACHE_HOME=/cache
VOLUME /cache
EXPOSE 8000
# With no shell in between, the server gets SIGTERM itself. Arguments are appended, and a later --host wins.
ENTRYPOINT ["outrider", "serve", "--host", "0.0.0.0"]

# CUDA 12.2 is the newest that driver 535 runs in full.
FROM nvidia/cuda:12.2.2-devel-ubuntu22.04 AS toolkit
RUN cp --dereference /usr/lib/*/libnccl.so.2 /

FROM build AS build-cuda
COPY --from=toolkit /usr/local/cuda-12.2 /usr/local/cuda
WORKDIR /source
RUN cmake --preset release -DOUTRIDER_CUDA=on \
 && cmake --build --preset release --target outrider_cuda --parallel "$(nproc)" \
 && install --strip build/release/lib/liboutrider_cuda.so /out/

FROM runtime AS cuda
COPY --from=build-cuda /out/liboutrider_cuda.so /usr/local/lib/
COPY --from=toolkit /libnccl.so.2 /usr/lib/
# NVIDIA's container runtime mounts the host's driver.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

# The last stage is the default.
FROM runtime AS cpu
