# From the repository's root:
#   docker build -f deploy/Dockerfile --target cpu -t talkwire .
#   docker build -f deploy/Dockerfile --target gpu -t talkwire-gpu .
FROM python:3.11-slim AS base
RUN useradd --create-home talkwire && install -d -o talkwire /data
ENV HF_HOME=/data/models XDG_CONFIG_HOME=/data TRITON_CACHE_DIR=/data/triton PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY deploy deploy
COPY engine engine
COPY realtime realtime
COPY web web
RUN pip install --constraint constraints.txt .
EXPOSE 8000
# The first start downloads the model.
HEALTHCHECK --start-period=15m CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["talkwire", "serve", "--host", "0.0.0.0"]

# torch's wheel brings CUDA with it. Triton compiles a small launcher at run time, so it needs a C compiler.
FROM base AS gpu
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
RUN pip install --constraint constraints.txt '.[torch]'
USER talkwire
CMD ["Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice"]

FROM base AS cpu
USER talkwire
