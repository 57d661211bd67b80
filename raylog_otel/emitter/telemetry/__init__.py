"""What the emitter says of itself: its own records, its status and its metrics."""
