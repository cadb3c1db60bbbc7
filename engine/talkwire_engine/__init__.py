"""The model side of talkwire: configuration, scheduling and the models. It knows nothing of clients."""
