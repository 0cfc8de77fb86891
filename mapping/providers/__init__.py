"""One module for each provider protocol: its requests, its streams, and how its replies end."""
