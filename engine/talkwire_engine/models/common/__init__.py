"""What model families share outside their networks: downloads, tokenizers and checks on settings."""
