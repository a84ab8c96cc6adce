"""States that stay on a GPU. Only `route` can be imported without torch and Triton."""
