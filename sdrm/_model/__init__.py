"""What is modelled: spectra, tasks, layers and optimizers."""
