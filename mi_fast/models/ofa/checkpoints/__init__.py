"""OFA's weights on disk: our own folders, the released layouts, and new weights."""
