"""The HTTP protocol of docs/http.md: bodies in, frames out."""
