"""From speech tokens to samples: the flow makes a mel spectrogram, and the vocoder a waveform."""
