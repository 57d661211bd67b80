"""All I/O for attribution: other files, Ray's processes and the GCS."""
