# Defaults for Qwen3-Omni's talker. A file given with --deploy-config is merged over this one.
# The stages have vLLM-Omni's numbers. Its stage 0 is the thinker, which is not served here.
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
  - stage_id: 1 # the talker and its code predictor
    dtype: auto
    enforce_eager: false
    triton_kernels: true
    max_num_seqs: 1024 # or as many as fit in memory
    max_batch_size: 384 # turns in one step; more would make a new turn wait longer
    max_num_batched_tokens: 4096 # prompt rows in one step
    max_model_len: 4096
    gpu_memory_utilization: null # null: up to all that is free
    # The talker takes its text as the reply to this. A request's `instructions` replace it.
    user_message: Please read this aloud.
    default_sampling_params: # a frame's first code
      do_sample: true
      temperature: 0.9
      top_k: 50
      top_p: 1.0
      repetition_penalty: 1.05
      min_tokens: 0
      max_tokens: 4096
      seed: null # null: a new one for each turn
    subtalker_sampling_params: # its other 15
      do_sample: true
      temperature: 1.0
      top_k: 50
      top_p: 0.8

  - stage_id: 2 # code2wav
    dtype: auto
    enforce_eager: false
    triton_kernels: true
    gpu_memory_utilization: null # added to stage 1's, since the two share their memory
    decode_batch_frames: 512 # frames in one pass, over all streams
