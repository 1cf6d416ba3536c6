"""The HTTP server: routing, passthrough and the proxy's own routes."""
