"""Deploy files: their schema, and how a user's files and flags are merged over a model's defaults."""
