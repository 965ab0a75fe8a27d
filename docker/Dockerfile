# From the checkout: docker build --file docker/Dockerfile --tag edgewake:0.3.0 .
ARG PYTHON_IMAGE=python:3.11-slim-bookworm
ARG BUILD_IMAGE=${PYTHON_IMAGE}

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
RUN python -m venv /opt/edgewake
COPY pyproject.toml constraints.txt README.md ./
COPY core core
COPY schemas schemas
COPY worker worker
RUN /opt/edgewake/bin/pip install --no-cache-dir --constraint constraints.txt \
    '.[avro,json-schema,protobuf,msk]' \
    && /opt/edgewake/bin/pip uninstall --yes pip setuptools \
    && cd /opt/edgewake/lib/python3*/site-packages \
    && find numba numpy pyarrow -name tests -type d -prune -exec rm -r {} + \
    && rm -r pyarrow/include pyarrow/*flight*
COPY docker/precompile.py .
RUN /opt/edgewake/bin/python precompile.py

FROM ${PYTHON_IMAGE}
RUN useradd --uid 10001 --user-group --home-dir /var/lib/edgewake edgewake \
    && install -d -o edgewake -g root -m 775 /var/lib/edgewake
COPY --from=build /opt/edgewake /opt/edgewake
# NUMBA_CACHE_DIR takes only kernels that are not precompiled.
ENV PATH=/opt/edgewake/bin:$PATH \
    EDGEWAKE_STATE_DIR=/var/lib/edgewake/state \
    NUMBA_CACHE_DIR=/var/lib/edgewake/kernels
USER 10001:10001
WORKDIR /var/lib/edgewake
VOLUME /var/lib/edgewake
ENTRYPOINT ["edgewake"]
CMD ["run"]
