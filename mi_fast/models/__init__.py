"""What evaluation and training ask of a model, and a folder for each family of models."""
