"""An instance becomes token ids."""
