"""Models behind a chat-completions server, named `openai:NAME`. Nothing here imports torch."""
