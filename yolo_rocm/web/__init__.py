"""The HTTP server, keys and page parts that `serve` and `watch` share."""
