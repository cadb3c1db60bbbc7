"""Deploy keys that vLLM-Omni or another of our models knows. Where one has no effect it is listed, not refused."""

PLATFORMS = ("cuda", "rocm", "npu", "xpu", "musa", "mps", "cpu")

_TOP = """
    active_stream_window async_chunk custom_voice_dir data_parallel_size device distributed_executor_backend dtype
    edges enable_chunked_prefill enable_prefix_caching load_format model_runner pipeline pipeline_parallel_size
    duplex_session quantization session_mode trust_remote_code
"""
_STAGE = """
    async_scheduling block_size compilation_config decode_batch_frames default_pooling_params default_sampling_params
    devices disable_hybrid_kv_cache_manager enforce_eager engine_extras env gpu_memory_utilization input_connectors
    kv_cache_memory_bytes max_model_len max_num_batched_tokens max_num_seqs mm_processor_cache_gb num_replicas
    attention_backend disable_log_stats hf_overrides kv_cache_dtype skip_tokenizer_init tokenizer_mode
    output_connectors silence_ban_frames skip_mm_profiling subtalker_sampling_params tensor_parallel_size
    max_batch_size max_cached_voices triton_kernels tts_max_instructions_length weights_file
    inference_cfg_rate inference_timesteps noise_seed sway_sampling_coef user_message
    limit_mm_per_prompt max_cudagraph_capture_size moe_backend
"""
_SAMPLING = """
    frequency_penalty ignore_eos min_p presence_penalty
    detokenize do_sample max_tokens min_tokens repetition_penalty seed stop_token_ids temperature top_k top_p
    cfg_value min_tokens_per_text_token noise_scale repetition_limit repetition_window
    repetition_temperature repetition_top_p
"""
_CONNECTOR = """
    code_predictor_prefix_graph_buckets code_predictor_prefix_graph_seq_lens code_predictor_prefix_graphs
    codec_chunk_adaptive codec_chunk_min_frames codec_chunk_ramp codec_chunk_ramp_delta_min codec_chunk_ramp_divisor
    codec_chunk_safety_margin_ms codec_left_context_frames codec_max_chunk_frames codec_pre_lookahead_frames
    codec_stream_scale_factor codec_streaming codec_vocab_size connector_get_max_wait
    connector_get_max_wait_first_chunk connector_get_sleep_s decode_batch_max_size decode_cudagraph_batch_sizes
    decode_cudagraph_capture_sizes decode_enable_tf32 ref_audio_artifact_cache_max_entries ref_code_context_frames
    shm_threshold_bytes
    fish_speech_backlog_codec_chunk_frames fish_speech_backlog_load_threshold fish_speech_dac_dtype
    fish_speech_dac_max_batch fish_speech_dac_max_padded_frames fish_speech_single_initial_chunk
    fish_speech_tensor_codes
    backend_type device_name host memory_pool_device memory_pool_size num_worker_threads post_batch_size
    qp_per_transfer xgmi_num_events xgmi_num_streams zmq_port
"""

FOREIGN_KEYS = frozenset((_TOP + _STAGE + _SAMPLING + _CONNECTOR).split())
