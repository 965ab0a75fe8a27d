"""One module for each subcommand of `edgewake`."""
