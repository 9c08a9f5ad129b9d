"""Detection on Ray Data. `batch`, `cluster` and `model_files` import without the `ray` extra."""
