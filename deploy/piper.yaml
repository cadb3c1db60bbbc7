# Defaults for Piper voices. A file given with --deploy-config is merged over this one.
async_chunk: true
distributed_executor_backend: uni # mp where the server has other engines too

connectors:
  connector_of_shared_memory:
    extra:
      # A frame is 256 samples, about 12 ms.
      initial_codec_chunk_frames: 20
      codec_chunk_frames: 160

stages:
  - stage_id: 0 # phonemes to latent frames
    max_num_seqs: 256 # open turns; how many may speak at once is measured
    default_sampling_params:
      # null: the value in the voice's own .onnx.json
      noise_scale: null
      noise_w_scale: null
      length_scale: null
      seed: null # null: a new one for each turn

  - stage_id: 1 # the vocoder
