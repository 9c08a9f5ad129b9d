"""`serve`: detection over HTTP and ZeroMQ for camera recorders, in restartable workers."""
