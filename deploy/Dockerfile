# From the top of the repository: docker build -f deploy/Dockerfile -t trimtab:0.2.0 .

# Debian, because cel-expr-python has no wheel for musl.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ARG EXTRAS=aws
WORKDIR /source
COPY . .
# pip compiles the bytecode now, as a read-only root could not keep it later.
RUN python -m venv /opt/trimtab \
    && /opt/trimtab/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]" tzdata

FROM ${BASE}
# The base image comes without the standard library's bytecode.
RUN python -m compileall -q -x 'site-packages|/tests?/' /usr/local/lib/python3.*
COPY --from=build /opt/trimtab /opt/trimtab
COPY deploy/descheduler /bin/descheduler
RUN chmod 755 /bin/descheduler
ENV PATH=/opt/trimtab/bin:$PATH \
    PYTHONDONTWRITEBYTECODE=1 \
    PYTHONUNBUFFERED=1
# Any other id works too: no file belongs to this one, and none is written.
USER 1000:1000
ENTRYPOINT ["trimtab"]
CMD ["--help"]
