"""A host's tools, however they are given, in one form."""
