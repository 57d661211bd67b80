"""Tables of what we know: Ray's files and messages, line formats, failures and secrets."""
