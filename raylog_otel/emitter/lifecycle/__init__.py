"""When an emitter starts and ends: under the hook, by hand, or for one pass."""
