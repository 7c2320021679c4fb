"""From a raw table to the rows that a kernel sees."""
