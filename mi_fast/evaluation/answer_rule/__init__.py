"""The rule that finds the answer in what a chat model wrote. It is deterministic, and knows English."""
