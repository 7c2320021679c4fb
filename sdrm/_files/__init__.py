"""Reading and writing the files that commands take."""
