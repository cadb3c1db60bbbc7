"""What the dialects talk to: it resolves settings, admits turns and connects them to the engine."""
