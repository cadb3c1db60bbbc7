"""From a clip to the tokens, speaker vector and mel spectrogram of a voice."""
