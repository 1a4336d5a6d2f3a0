"""Log sinks for experiment trackers. Each needs an extra, and is used only if `log_to` names it."""
