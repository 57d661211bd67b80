"""The stages after attribution: recognise events, filter, and mask. No I/O."""
