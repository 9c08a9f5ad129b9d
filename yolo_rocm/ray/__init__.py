"""Detection on Ray Data. Only `batch` may be imported without the `ray` extra."""
