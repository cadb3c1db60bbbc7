# docker compose -f deploy/compose.yaml up cpu
# docker compose -f deploy/compose.yaml up gpu
name: talkwire
x-server: &server
  ports: ["127.0.0.1:8000:8000"] # drop 127.0.0.1 to let other machines in
  environment: [TALKWIRE_API_KEY] # with none, one is made and printed at each start
  volumes: ["data:/data"] # models and stored voices
  init: true
  restart: unless-stopped
  stop_grace_period: 30s # live turns finish first

services:
  cpu:
    <<: *server
    profiles: [cpu]
    build: { context: .., dockerfile: deploy/Dockerfile, target: cpu }
  gpu:
    <<: *server
    profiles: [gpu]
    build: { context: .., dockerfile: deploy/Dockerfile, target: gpu }
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

volumes:
  data:
