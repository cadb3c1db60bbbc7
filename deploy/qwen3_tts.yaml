# Defaults for Qwen3-TTS. A file given with --deploy-config is merged over this one.
async_chunk: true
distributed_executor_backend: mp
device: auto
load_format: auto

connectors:
  connector_of_shared_memory:
    extra:
      # A frame is 80 ms.
      initial_codec_chunk_frames: 1
      codec_chunk_frames: 25

stages:
  - stage_id: 0 # the talker and its code predictor
    dtype: auto
    enforce_eager: false
    triton_kernels: true
    max_num_seqs: 1024 # or as many as fit in memory
    max_batch_size: 512 # turns in one step; more would make a new turn wait longer
    max_num_batched_tokens: 6144 # prompt rows in one step: those of a burst of 200 sentences
    max_model_len: 4096
    max_cached_voices: 128 # encoded clips, beside those in use; up to 5 MiB each
    gpu_memory_utilization: null # null: up to all that is free
    default_sampling_params:
      do_sample: true
      temperature: 0.9
      top_k: 50
      top_p: 1.0
      repetition_penalty: 1.05
      min_tokens: 2
      max_tokens: 4096
      seed: null # null: a new one for each turn
    subtalker_sampling_params:
      do_sample: true
      temperature: 0.9
      top_k: 50
      top_p: 1.0

  - stage_id: 1 # code2wav
    dtype: auto
    enforce_eager: false
    triton_kernels: true
    gpu_memory_utilization: null # added to stage 0's, since the two share their memory
    decode_batch_frames: 640 # frames in one pass, over all streams
