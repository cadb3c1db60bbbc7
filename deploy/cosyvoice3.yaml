# Defaults for CosyVoice3. A file given with --deploy-config is merged over this one.
async_chunk: true
distributed_executor_backend: mp
device: auto
load_format: auto

connectors:
  connector_of_shared_memory:
    extra:
      # A frame is 40 ms. Chunks end on the model's blocks of 25 frames, so both sizes are rounded to fit.
      initial_codec_chunk_frames: 1
      codec_chunk_frames: 100

stages:
  - stage_id: 0 # the speech LM
    weights_file: llm.pt # or llm.rl.pt, tuned by reinforcement learning, for which upstream reports fewer errors
    dtype: auto
    enforce_eager: false
    triton_kernels: true
    max_num_seqs: 128 # or as many as fit in memory
    max_batch_size: 128 # turns in one step
    max_num_batched_tokens: 512 # prompt rows in one step
    max_model_len: 4096
    max_cached_voices: 128 # encoded clips, beside those in use; under 1 MB each
    gpu_memory_utilization: null # null: up to all that is free
    default_sampling_params:
      temperature: 1.0
      top_k: 25
      top_p: 0.8 # of all ids' mass
      repetition_window: 10 # an id that is among so many of the last...
      repetition_limit: 1 # ...so many times is drawn again, from all the others
      min_tokens_per_text_token: 2
      min_tokens: 1
      max_tokens: 2048 # also the most that a request can ask for
      seed: null # null: a new one for each turn

  - stage_id: 1 # the flow, and the vocoder, which always runs in float32; unless dtype says float32, with TF32 products
    dtype: auto
    enforce_eager: false
    triton_kernels: true
    gpu_memory_utilization: null # added to stage 0's, since the two share their memory
    decode_batch_frames: 400 # frames in one pass, over all streams
    inference_timesteps: 10 # of the flow's solver; its memory grows with them
    inference_cfg_rate: 0.7 # guidance
    noise_seed: 0 # the flow's noise is the same for every turn
