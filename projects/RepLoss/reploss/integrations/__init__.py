"""One file for each outside framework. Each is an optional extra, imported only by its own file."""
