"""Text, boxes and pictures as ids of one vocabulary."""
