"""A fast trainer and evaluator for multimodal instruction tuning."""
