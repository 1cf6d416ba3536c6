"""The clients for the API behind the proxy: header rules, encodings, and what can go wrong."""
