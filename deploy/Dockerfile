# A Beam worker with facetracks and its weights. From the repository's root:
#   docker build --file deploy/Dockerfile --tag facetracks-worker .
# BEAM must be the version that submits the job.
ARG BEAM=2.79.0
FROM apache/beam_python3.14_sdk:${BEAM}
ARG BEAM
COPY pyproject.toml README.md LICENSE /opt/facetracks/
COPY facetracks /opt/facetracks/facetracks
COPY models /opt/facetracks/models
COPY pipelines /opt/facetracks/pipelines
COPY transforms /opt/facetracks/transforms
RUN pip install --no-cache-dir "/opt/facetracks[s3]" "apache-beam[gcp]==${BEAM}"
