# The full image has a compiler, which faust-streaming needs on Arm, where it has no wheel.
FROM python:3.11-bookworm AS build
RUN pip install --no-cache-dir uv
ENV UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 VIRTUAL_ENV=/opt/lagwise
WORKDIR /source
COPY pyproject.toml .
RUN uv venv /opt/lagwise && uv pip install --requirements pyproject.toml
COPY . .
RUN uv pip install --no-deps .

FROM python:3.11-slim-bookworm
COPY --from=build /opt/lagwise /opt/lagwise
ENV PATH=/opt/lagwise/bin:$PATH NUMBA_CACHE_DIR=/var/cache/lagwise
RUN useradd --uid 10001 --create-home lagwise && install -d -o lagwise /var/cache/lagwise /var/lib/lagwise
USER 10001
WORKDIR /var/lib/lagwise
# The cache is keyed by CPU. It stays writable, so on another CPU a worker compiles again before it is ready.
RUN python -c "from lagwise.pipeline.runtime.warm_up import compile_kernels; compile_kernels()"
ENTRYPOINT ["lagwise"]
