"""Lightning callbacks, which run between training steps."""
