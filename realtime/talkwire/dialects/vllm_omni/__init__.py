"""vLLM-Omni's own routes: its WebSocket, batches and the voice library."""
