"""Binary formats that load without executing code. Only ``weights`` imports torch."""
