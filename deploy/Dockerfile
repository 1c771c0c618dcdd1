# From the top of the checkout: make dist && docker build -f deploy/Dockerfile -t mlcc:0.1.0 dist
FROM python:3.11-slim-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends libelf1 && rm -r /var/lib/apt/lists
COPY *.whl /tmp/
RUN pip install --no-cache-dir /tmp/*.whl && rm /tmp/*.whl
ENTRYPOINT ["mlcc"]
