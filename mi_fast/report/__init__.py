"""One page of results, and its tables as files."""
