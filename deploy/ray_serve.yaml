# serve run deploy/ray_serve.yaml
# One replica for each GPU. docs/scaling.md explains these, and what Ray leaves open.
http_options:
  host: &host 127.0.0.1 # 0.0.0.0 for a cluster of several machines, which then needs a key
  port: 8000

controller_options:
  runtime_env:
    env_vars:
      RAY_SERVE_ENABLE_HA_PROXY: "1" # the default proxy falls seconds behind on paced audio
      RAY_SERVE_HAPROXY_HARD_STOP_AFTER_S: "86400" # each scaling reloads HAProxy, which drops older sockets after this

applications:
  - name: talkwire
    import_path: talkwire.integrations.ray:build
    args: # the flags of talkwire serve
      model: Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice
      # Or several on each replica's GPU, each with any engine flags of its own:
      # model:
      #   - Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice
      #   - { model: Qwen/Qwen3-TTS-12Hz-1.7B-Base, max_num_seqs: 64 }
      host: *host
      shutdown_timeout: 120 # for the live turns of a replica that is scaled away
      # voices_dir: /mnt/shared/voices
    runtime_env:
      env_vars:
        RAY_SERVE_ENABLE_HA_PROXY: "1"
        RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD: "0" # or each message crosses between two threads
    deployments:
      - name: talkwire
        ray_actor_options: { num_gpus: 1, num_cpus: 4 } # the event loop, the engine, HAProxy and clips
        max_ongoing_requests: 100000 # a socket is one request for life, so let talkwire do the refusing
        graceful_shutdown_timeout_s: 180 # Ray's own 30 s, and then shutdown_timeout
        logging_config: { enable_access_log: false }
        autoscaling_config:
          policy: { policy_function: "talkwire.integrations.ray:scale_on_turns" }
          target_ongoing_requests: 100 # here, live turns for each replica
          min_replicas: 1
          max_replicas: 8
          upscale_delay_s: 10
          downscale_delay_s: 600
