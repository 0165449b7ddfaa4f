"""The records of operations on whole tensors. Leading axes are a batch. Importing a module registers its records."""
