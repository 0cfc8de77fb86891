"""Translation with no I/O: messages to prompts, SDK signals to triggers, errors to codes."""
