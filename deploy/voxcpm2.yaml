# Defaults for VoxCPM2. A file given with --deploy-config is merged over this one.
# It has no async_chunk: the model always streams, as it does in vLLM-Omni, whose file sets that key to false.
distributed_executor_backend: mp
device: auto
load_format: auto

connectors:
  connector_of_shared_memory:
    extra:
      # A frame is 160 ms.
      initial_codec_chunk_frames: 1
      codec_chunk_frames: 8

stages:
  - stage_id: 0 # the two language models and the diffusion
    dtype: auto
    enforce_eager: false
    triton_kernels: true
    max_num_seqs: 512 # or as many as fit in memory
    max_batch_size: 128 # turns in one step
    max_num_batched_tokens: 512 # prompt rows in one step
    max_model_len: 4096
    max_cached_voices: 128 # encoded clips, beside those in use; 1 MB each
    gpu_memory_utilization: null # null: up to all that is free
    inference_timesteps: 10 # of the solver, which skips the first
    sway_sampling_coef: 1.0 # how much its steps crowd toward the noise; 0 spaces them evenly
    default_sampling_params:
      cfg_value: 2.0 # guidance
      noise_scale: 1.0
      min_tokens: 4
      max_tokens: 4096
      seed: null # null: a new one for each turn

  - stage_id: 1 # the VAE, which always runs in float32; unless dtype says float32, with TF32 products
    dtype: auto
    enforce_eager: false
    triton_kernels: true
    gpu_memory_utilization: null # added to stage 0's, since the two share their memory
    decode_batch_frames: 128 # frames in one pass, over all streams
