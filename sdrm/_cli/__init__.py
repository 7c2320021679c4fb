"""The `sdrm` program: one folder or file for each command, and no mathematics."""
