"""Plugins for voice-agent frameworks, and for Ray Serve. Each needs the extra of its name."""
