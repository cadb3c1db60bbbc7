"""`talkwire check`: a model speaks fixed texts, and Whisper listens."""
