"""What a user runs: one module a command, and the choice of runner."""
