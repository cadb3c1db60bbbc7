# Defaults for Fish Speech S2 Pro, whose weights are for non-commercial use only (Fish Audio Research License).
# A file given with --deploy-config is merged over this one.
async_chunk: true
distributed_executor_backend: mp
device: auto
load_format: auto

connectors:
  connector_of_shared_memory:
    extra:
      # A frame is 46 ms.
      initial_codec_chunk_frames: 1
      codec_chunk_frames: 32

stages:
  - stage_id: 0 # the slow and fast transformers
    dtype: auto
    enforce_eager: false
    triton_kernels: true
    max_num_seqs: 512 # or as many as fit in memory
    max_batch_size: 192 # turns in one step
    max_num_batched_tokens: 1024 # prompt rows in one step; more could make a step outlast the frame that it gives
    max_model_len: 4096
    max_cached_voices: 1024 # encoded clips, beside those in use; up to 50 kB each
    gpu_memory_utilization: null # null: up to all that is free
    default_sampling_params: # a frame's first code
      do_sample: true
      temperature: 0.8
      top_k: 30
      top_p: 0.9
      # A code that was among the last so many is drawn again, with the next two values. 0, or greedy sampling: never.
      repetition_window: 10
      repetition_temperature: 1.0
      repetition_top_p: 0.9
      min_tokens: 1
      max_tokens: 2048
      seed: null # null: a new one for each turn
    subtalker_sampling_params: # its other nine
      do_sample: true
      temperature: 0.8
      top_k: 30
      top_p: 0.9

  - stage_id: 1 # the codec; its encoder always runs in float32; unless dtype says float32, with TF32 products
    dtype: auto
    enforce_eager: false
    triton_kernels: true
    gpu_memory_utilization: null # added to stage 0's, since the two share their memory
    decode_batch_frames: 256 # frames in one pass, over all streams
