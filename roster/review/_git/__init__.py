"""A change and its files, as git gives them."""
