"""Says why a job failed, from its records. No I/O."""
