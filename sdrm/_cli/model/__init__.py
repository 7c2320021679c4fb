"""The task and model that `curve`, `sweep` and `regime` build from their options."""
