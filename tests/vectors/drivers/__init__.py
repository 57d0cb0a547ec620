"""Each driver turns a vector's input into its output, with one implementation's own code."""
